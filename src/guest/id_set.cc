#include "id_set.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "xml.h"

namespace gpupart::guest {

absl::StatusOr<IdSet> ParseIdSet(absl::string_view list) {
  IdSet ids;
  for (absl::string_view item : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    item = absl::StripAsciiWhitespace(item);
    const bool excluded = absl::ConsumePrefix(&item, "^");
    const size_t dash = item.find('-');
    const std::optional<uint64_t> first = ParseNumber(item.substr(0, dash));
    const std::optional<uint64_t> last =
        dash == item.npos ? first : ParseNumber(item.substr(dash + 1));
    if (!first || !last || *first > *last || *last >= kMaxIds) {
      return Error(Reason::kDomainUnsuitable, Quote(list),
                   " is not a list of CPUs or NUMA nodes; write it like 0-7,16");
    }
    const IdSet range = ~IdSet() >> (kMaxIds - 1 - (*last - *first)) << *first;
    ids = excluded ? ids & ~range : ids | range;
  }
  return ids;
}

std::set<int> IdsOf(const IdSet& set) {
  std::set<int> ids;
  for (size_t id = 0, count = set.count(); ids.size() < count; ++id) {
    if (set[id]) ids.insert(ids.end(), static_cast<int>(id));
  }
  return ids;
}

std::string IdList(const std::vector<int>& ids) {
  std::string list;
  for (size_t first = 0, last = 0; first < ids.size(); first = ++last) {
    while (last + 1 < ids.size() && ids[last + 1] == ids[last] + 1) ++last;
    absl::StrAppend(&list, first == 0 ? "" : ",", ids[first]);
    if (last > first) absl::StrAppend(&list, "-", ids[last]);
  }
  return list;
}

std::string CpusOfNode(const Topology& topology, int node) {
  for (const NumaNode& each : topology.numa_nodes()) {
    if (each.id == node) return each.cpus;
  }
  return "";
}

IdSet CpuSetOfNode(const Topology& topology, int node) {
  return ParseIdSet(CpusOfNode(topology, node)).value_or(IdSet());
}

}  // namespace gpupart::guest
