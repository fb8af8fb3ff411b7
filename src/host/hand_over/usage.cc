#include "gpupart/host/usage.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "gpupart/base/clock.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/host/terms.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/slice.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

// An allocation that keeps changing between sound and degraded then has its last two spans joined.
constexpr size_t kMostDegradedSpans = 200;

// A slice's memory does not add up to the GPU's, so this goes by how many fit. 0 if that is not
// known yet.
double ShareOf(const Slice& slice, const SliceCatalog& catalog) {
  if (slice.kind == Slice::Kind::kVirtualFunction) return 1.0 / std::max(slice.vf_count, 1U);
  uint32_t whole = 0;
  for (const MigProfile& profile : catalog.mig_profiles) {
    for (const MigSpot& spot : profile.spots) whole = std::max(whole, spot.start + spot.size);
  }
  if (slice.mig) return whole > 0 ? static_cast<double>(slice.mig->size) / whole : 0;
  const auto type = std::ranges::find(catalog.vgpu_types, slice.vgpu_type_id, &VgpuType::id);
  return type != catalog.vgpu_types.end() && type->max_instances > 0 ? 1.0 / type->max_instances
                                                                     : 0;
}

void DescribeHardware(const Gpus& gpus, const Slices& slices, const Allocation& allocation,
                      Usage& usage) {
  const std::vector<PciAddress> addresses = allocation.Gpus();
  if (addresses.empty()) return;
  const std::shared_ptr<const Topology> topology = gpus.Latest()->topology;
  if (const Device* gpu = topology->Find(addresses.front())) usage.model = gpu->model;
  const SliceRecord* slice = SliceOf(allocation);
  if (slice == nullptr) {
    usage.gpu_count = static_cast<double>(addresses.size());
    return;
  }
  usage.slice_type = slice->plan.type;
  const std::shared_ptr<const SliceObservations> seen = slices.Latest();
  const auto found = seen->find(addresses.front());
  usage.gpu_count =
      ShareOf(slice->plan, found != seen->end() ? found->second.value->catalog : SliceCatalog());
}

void Advance(Usage& usage, bool degraded, bool ends) {
  if (usage.held.end_ms != kOpenEnded) return;
  // The clock may have been set back.
  std::vector<Usage::Span>& spans = usage.degraded;
  const bool was_degraded = !spans.empty() && spans.back().end_ms == kOpenEnded;
  const int64_t now = std::max(UnixMilliseconds(), spans.empty()  ? usage.held.start_ms
                                                   : was_degraded ? spans.back().start_ms
                                                                  : spans.back().end_ms);
  if (degraded && !was_degraded && spans.size() < kMostDegradedSpans) spans.push_back({now});
  if (degraded != was_degraded) spans.back().end_ms = degraded ? kOpenEnded : now;
  if (ends) usage.held.end_ms = now;
}

JournalEntry EntryOf(const Allocation& allocation, const Usage& usage) {
  JournalEntry entry{{UsageKey("")},
                     usage.held.start_ms,
                     usage.held.end_ms,
                     Encode(usage),
                     absl::StrCat(allocation.created_unix_ms, "/usage/", allocation.id)};
  if (usage.resizes > 0) absl::StrAppend(&entry.name, "/", usage.resizes);
  if (!usage.tenant.empty()) entry.keys.push_back(UsageKey(usage.tenant));
  return entry;
}

}  // namespace

void CountUsage(const Gpus& gpus, const Slices& slices, Allocation& allocation, Change& change) {
  if (!allocation.acknowledged) return;
  const bool is_new = allocation.terms.Find<Usage>() == nullptr;
  Usage& usage = allocation.terms.Edit<Usage>();
  if (is_new) {
    const std::optional<HandOverId>& hand_over = allocation.units.at(0).hand_over;
    usage = {.allocation_id = allocation.id,
             .tenant = RequestOf(allocation).tenant,
             .held = {hand_over && allocation.phase == Allocation::Phase::kReady
                          ? hand_over->unix_ms
                          : allocation.created_unix_ms}};
  }
  if (usage.gpu_count == 0) DescribeHardware(gpus, slices, allocation, usage);

  usage.labels = RequestOf(allocation).labels;
  const bool ready = allocation.phase == Allocation::Phase::kReady;
  if (usage.resizes != allocation.terms.Get<Amended>().resizes) {
    Advance(usage, /*degraded=*/false, /*ends=*/true);
    change.journal.push_back(EntryOf(allocation, usage));
    usage.held = {usage.held.end_ms};
    usage.degraded.clear();
    ++usage.resizes;
    DescribeHardware(gpus, slices, allocation, usage);
  }
  const bool degraded = !ready || allocation.FindCondition(Condition::Type::kDegraded) != nullptr;
  Advance(usage, degraded && !allocation.IsEnding(), allocation.IsEnding());
  change.journal.push_back(EntryOf(allocation, usage));
}

void CountEarlierUsage(Ledger& ledger) {
  const LedgerSnapshot now = ledger.Snapshot();
  for (const auto& [id, allocation] : now.allocations) {
    if (allocation->phase != Allocation::Phase::kReady ||
        allocation->terms.Get<Usage>().gpu_count > 0 || allocation->Gpus().empty())
      continue;
    if (auto lease = ledger.TryAcquire<Allocation>(id)) lease->Commit().IgnoreError();
  }
}

GpuHours HoursOf(const Usage& usage, int64_t from_ms, int64_t to_ms) {
  const auto hours = [&](const Usage::Span& span) {
    const int64_t length_ms =
        std::max<int64_t>(std::min(span.end_ms, to_ms) - std::max(span.start_ms, from_ms), 0);
    return usage.gpu_count * static_cast<double>(length_ms) / 3'600'000;
  };
  GpuHours total;
  for (const Usage::Span& span : usage.degraded) total.degraded += hours(span);
  total.sound = std::max(hours(usage.held) - total.degraded, 0.0);
  return total;
}

}  // namespace gpupart
