#include "gpupart/lifecycle/guest_for.h"

#include "gpupart/base/text.h"
#include "gpupart/lifecycle/allocations.h"

namespace gpupart {

absl::StatusOr<Guest> GuestFor(const Record& record, const Sight& sight) {
  if (record.IsEnding()) return BeingReleased(record.id);
  if (const std::optional<Condition> mismatch = FindMismatch(record, sight)) {
    return Error(mismatch->type == Condition::Type::kDegraded ? Reason::kAllocationDegraded
                                                              : Reason::kAllocationWaiting,
                 mismatch->message);
  }
  Guest guest{.topology = *sight.topology,
              .allocation_id = record.id,
              .tenant = record.request.tenant,
              .created_unix_ms = record.created_unix_ms};
  if (const SliceRecord* slice = record.slice()) {
    if (record.phase != Record::Phase::kReady) {
      return Error(Reason::kAllocationWaiting, "the slice of allocation ", Quote(record.id),
                   " does not exist yet; run \"gpupartctl wait ", record.id, "\"");
    }
    guest.slice = {record.Gpus().at(0), slice->plan, slice->access};
    return guest;
  }
  guest.functions = record.Functions();
  for (const UnitRecord& unit : record.units) {
    if (unit.paired_gpu) guest.nics_of_gpu.emplace(*unit.paired_gpu, unit.functions.at(0).address);
  }
  return guest;
}

}  // namespace gpupart
