#include <absl/strings/str_join.h>

#include <cerrno>

#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "gpupart/sim/description.h"
#include "gpupart/sim/machine.h"

namespace gpupart::sim {
namespace {

struct Profile {
  const char* name;
  const char* description;
};

constexpr Profile kProfiles[] = {
#include "embedded_profiles.inc"
};

}  // namespace

std::vector<std::string> ProfileNames() {
  std::vector<std::string> names;
  for (const Profile& profile : kProfiles) names.emplace_back(profile.name);
  return names;
}

absl::StatusOr<std::string> LoadDescription(const std::string& profile_or_file) {
  for (const Profile& profile : kProfiles) {
    if (profile_or_file == profile.name) return profile.description;
  }
  absl::StatusOr<std::string> text = ReadFile(profile_or_file, kMaxDescriptionBytes);
  if (ErrnoOf(text.status()) == ENOENT) {
    return Error(Reason::kBadConfiguration, Quote(profile_or_file),
                 " is neither a file nor a profile; the profiles are ",
                 absl::StrJoin(ProfileNames(), ", "));
  }
  if (!text.ok()) return Error(Reason::kBadConfiguration, text.status().message());
  if (const auto host = ParseDescription(*text); !host.ok()) {
    return Error(Reason::kBadConfiguration, Printable(profile_or_file), ": ",
                 host.status().message());
  }
  return text;
}

}  // namespace gpupart::sim
