// The daemon's messages name the API's fields and calls. Here they get the names of the command
// line.

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <span>

#include "gpupart/cli/wording.h"
#include "gpupart/client/errors.h"

namespace gpupart::cli {
namespace {

struct Synonym {
  absl::string_view api;
  absl::string_view command_line;
};

// Of two that start alike, the longer comes first.
constexpr Synonym kSynonyms[] = {
    {"allocation_id", "the id"},
    {"gpus.count", "--gpus"},
    {"gpus.addresses", "--device"},
    {"gpus.model", "--model"},
    {"addresses or a partition_id", "--device or --partition"},
    {"count or addresses contradict; give the partition id",
     "other options contradict; give --partition"},
    {"partition_id", "--partition"},
    {"nics.per_gpu", "--nics"},
    {"exclusive_switches", "--exclusive-switches"},
    {"network.pkey", "--pkey"},
    {"network.vlan", "--vlan"},
    {"need.memory_mib", "--memory"},
    {"mig.profile", "--mig"},
    {"vgpu.type", "--vgpu"},
    {"vgpu.scheduler.time_slice", "--time-slice"},
    {"vgpu.scheduler", "--scheduler"},
    {"owner_uid", "--owner"},
    {"domain_xml", "--domain"},
    {"after_sequence", "--after"},
    {"with cold set", "with --cold"},
    {"GUEST_FORMAT_LIBVIRT", "--format libvirt"},
    {"use Allocate", "use \"gpupartctl allocate\""},
    {"GetHost", "\"gpupartctl status\""},
    {"ListPartitions", "\"gpupartctl partitions\""},
    {"ExportAllocation", "\"gpupartctl export\""},
};

// These are plain words too, and name a field only where they begin the refusal of a bad request.
constexpr Synonym kOpenings[] = {{"ttl must", "--ttl must"}, {"tenant", "--tenant"},
                                 {"reason", "--reason"},     {"xid is", "--xid is"},
                                 {"gpu is", "--gpu is"},     {"message has", "--message has"}};

const Synonym* SynonymAt(absl::string_view text, std::span<const Synonym> synonyms) {
  for (const Synonym& each : synonyms) {
    if (!absl::StartsWith(text, each.api)) continue;
    const absl::string_view next = text.substr(each.api.size(), 1);
    if (next.empty() || absl::StrContains(" ,;", next)) return &each;
  }
  return nullptr;
}

}  // namespace

std::string InCommandWords(const absl::Status& error) {
  const bool about_a_field =
      HasReason(error, Reason::kInvalidRequest) || HasReason(error, Reason::kUnknownDevice);
  std::string words;
  // What is in quotes is the user's own text.
  bool quoted = false;
  for (absl::string_view rest = error.message(); !rest.empty();) {
    const Synonym* synonym = nullptr;
    if (!quoted && (words.empty() || words.ends_with(' '))) {
      synonym = SynonymAt(rest, kSynonyms);
      if (synonym == nullptr && about_a_field && (words.empty() || words.ends_with(": ")))
        synonym = SynonymAt(rest, kOpenings);
    }
    const absl::string_view taken =
        synonym != nullptr ? synonym->api : rest.substr(0, quoted && rest[0] == '\\' ? 2 : 1);
    quoted ^= taken == "\"";
    absl::StrAppend(&words, synonym != nullptr ? synonym->command_line : taken);
    rest.remove_prefix(taken.size());
  }
  return words;
}

}  // namespace gpupart::cli
