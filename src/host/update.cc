// Changes an allocation's labels and its ttl.

#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include <algorithm>

#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/events.h"
#include "gpupart/host/terms.h"

namespace gpupart {
namespace {

// Only an allocation that has been watched since it was ready is known to be unused.
absl::Status RestartTtl(Allocation& allocation, Milliseconds left) {
  const auto& watch = allocation.terms.Get<Ttl>().watch;
  if (!ExpiryOf(allocation) || !watch || watch->WasOpened()) {
    return Error(Reason::kTtlEnded, "the allocation ", Quote(allocation.id),
                 " has no ttl running, so a VM may have used it and it stays; release it if it is "
                 "not wanted");
  }
  Ttl& ttl = allocation.terms.Edit<Ttl>();
  ttl.length_ms = (std::chrono::ceil<Milliseconds>(Clock::now() - ttl.began) + left).count();
  return absl::OkStatus();
}

}  // namespace

absl::Status RefuseIfTooLarge(const LabelMap& labels) {
  size_t bytes = 0;
  for (const auto& [key, value] : labels) bytes += key.size() + value.size();
  if (labels.size() <= kMostLabels && bytes <= kMostLabelBytes) return absl::OkStatus();
  return Error(Reason::kInvalidRequest, "that makes ", Count(labels.size(), "label"), " of ", bytes,
               " bytes; an allocation can have ", kMostLabels, ", of ", kMostLabelBytes,
               " bytes in all");
}

absl::StatusOr<Allocation> UpdateAllocation(Ledger& ledger, const std::string& id,
                                            const AllocationUpdate& update,
                                            const std::string& caller) {
  std::optional<Lease<Allocation>> lease = ledger.Acquire<Allocation>(id);
  if (!lease) return AllocationNotFound(id);
  Allocation& allocation = lease->record();
  if (allocation.IsEnding()) return BeingReleased(id);
  RETURN_IF_ERROR(RefuseIfLater(allocation, update.generation));
  if (!std::ranges::includes(RequestOf(allocation).labels, update.if_labels)) {
    return Error(Reason::kLabelsDiffer, "the allocation ", Quote(id),
                 " lacks a label that this change depends on; read it again");
  }

  std::vector<std::string> changes;
  LabelMap labels = RequestOf(allocation).labels;
  for (const std::string& key : update.remove_labels) labels.erase(key);
  for (const auto& [key, value] : update.set_labels) labels[key] = value;
  RETURN_IF_ERROR(RefuseIfTooLarge(labels));
  if (labels != RequestOf(allocation).labels) {
    Amend(allocation).labels = labels;
    changes.emplace_back("its labels have changed");
  }
  if (update.ttl_ms) {
    RETURN_IF_ERROR(RestartTtl(allocation, Milliseconds(*update.ttl_ms)));
    changes.push_back("its ttl ends in " +
                      absl::FormatDuration(absl::Milliseconds(*update.ttl_ms)));
  }
  if (update.remove_ttl && allocation.terms.Erase<Ttl>())
    changes.emplace_back("its ttl was removed");
  if (changes.empty()) return allocation;

  Event updated = EventAbout(allocation, event::kUpdated, absl::StrJoin(changes, ", and "), caller);
  updated.labels = std::move(labels);
  RETURN_IF_ERROR(lease->Commit({.events = {std::move(updated)}}));
  return allocation;
}

}  // namespace gpupart
