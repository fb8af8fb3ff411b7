#include "gpupart/kube/names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <functional>
#include <vector>

namespace gpupart::kube {
namespace {

constexpr char kAllocationPrefix[] = "k8s-claim-";
constexpr size_t kLongestObjectName = 253;

}  // namespace

std::optional<DeviceName> DeviceName::Parse(absl::string_view text) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, '-');
  if (parts.size() < 5) return std::nullopt;
  const absl::StatusOr<PciAddress> pci =
      PciAddress::Parse(absl::StrCat(parts[1], ":", parts[2], ":", parts[3], ".", parts[4]));
  if (!pci.ok()) return std::nullopt;
  DeviceName name{parts[0] == "switch" ? kSwitch : kGpu, *pci};
  if (parts.size() == 7 || parts.size() == 9) {
    if (parts[5] == "nic" && absl::SimpleAtoi(parts[6], &name.index))
      name.kind = parts.size() == 7 ? kNic : kNicPort;
  }
  if (parts.size() > 7 && (parts[5] == "mig" || parts[5] == "vgpu") &&
      absl::SimpleAtoi(parts.back(), &name.index)) {
    name.kind = parts[5] == "mig" ? kMig : kVgpu;
    name.slug = SlugOf(absl::StrJoin(parts.begin() + 6, parts.end() - 1, "-"));
  }
  if (name.ToString() != text) return std::nullopt;
  return name;
}

std::string DeviceName::ToString() const {
  std::string text =
      absl::StrCat(kind == kSwitch ? "switch-" : "gpu-",
                   absl::StrReplaceAll(address.ToString(), {{":", "-"}, {".", "-"}}));
  if (kind == kNic || kind == kNicPort)
    absl::StrAppend(&text, "-nic-", index, kind == kNicPort ? "-port-1" : "");
  if (IsSlice()) absl::StrAppend(&text, kind == kMig ? "-mig-" : "-vgpu-", slug, "-", index);
  return text;
}

std::string SlugOf(absl::string_view type) {
  // A device's name has at most 63 letters.
  constexpr size_t kLongest = 34;
  std::string slug = absl::AsciiStrToLower(absl::StrReplaceAll(type, {{"+", "-plus-"}}));
  std::ranges::replace_if(slug, std::not_fn(absl::ascii_isalnum), '-');
  return slug.substr(0, kLongest);
}

std::string SliceIdOf(absl::string_view claim_uid, size_t index) {
  return absl::StrCat(AllocationIdOf(claim_uid), ".", index);
}

std::string AllocationIdOf(absl::string_view claim_uid) {
  return absl::StrCat(kAllocationPrefix, claim_uid);
}

bool IsClaimAllocation(absl::string_view allocation_id) {
  return absl::StartsWith(allocation_id, kAllocationPrefix);
}

bool IsObjectName(absl::string_view text) {
  return !text.empty() && text.size() <= kLongestObjectName && absl::ascii_isalnum(text.front()) &&
         std::ranges::all_of(text, [](char letter) {
           return absl::ascii_islower(letter) || absl::ascii_isdigit(letter) || letter == '-' ||
                  letter == '.';
         });
}

}  // namespace gpupart::kube
