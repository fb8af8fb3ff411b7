#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/slice/slices.h"

namespace gpupart {

absl::StatusOr<Guest> GuestFor(const Allocation& record, const Parts& parts) {
  if (record.IsEnding()) return BeingReleased(record.id);
  if (const std::optional<Condition> mismatch = FindMismatch(record, parts)) {
    return Error(mismatch->type == Condition::Type::kDegraded ? Reason::kAllocationDegraded
                                                              : Reason::kAllocationWaiting,
                 mismatch->message);
  }
  Guest guest{.topology = *parts.topology,
              .allocation_id = record.id,
              .tenant = RequestOf(record).tenant,
              .created_unix_ms = record.created_unix_ms};
  if (const SliceRecord* slice = SliceOf(record)) {
    if (record.phase != Allocation::Phase::kReady) {
      return Error(Reason::kAllocationWaiting, "the slice of allocation ", Quote(record.id),
                   " does not exist yet; run \"gpupartctl wait ", record.id, "\"");
    }
    guest.slice = {record.Gpus().at(0), slice->plan, slice->access};
    return guest;
  }
  guest.functions = record.Functions();
  for (const UnitRecord& unit : record.units) {
    if (const auto* pairing = unit.notes.Find<Pairing>())
      guest.nics_of_gpu.emplace(pairing->gpu, unit.functions.at(0).address);
  }
  return guest;
}

}  // namespace gpupart
