#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/slice/slices.h"

namespace gpupart {
namespace {

absl::Status RefuseIfOutdated(const Allocation& record, const ContainerStart& start) {
  if (record.IsEnding()) return BeingReleased(record.id);
  if (record.phase != Allocation::Phase::kReady) return NotReadyYet(record.id);
  const std::string mig_uuid = SliceOf(record) ? SliceOf(record)->access.mig_uuid : "";
  // When it was made does not say at which size.
  const bool outdated = start.prepared_unix_ms
                            ? start.prepared_unix_ms != PreparedAt(record)
                            : start.created_unix_ms && record.terms.Get<Amended>().resizes > 0;
  if (!outdated &&
      start.created_unix_ms.value_or(record.created_unix_ms) == record.created_unix_ms &&
      (start.mig_uuid.empty() || start.mig_uuid == mig_uuid)) {
    return absl::OkStatus();
  }
  return Error(Reason::kAllocationNotFound, "the CDI spec is for an earlier allocation or slice ",
               Quote(record.id), "; render it again");
}

}  // namespace

absl::Status TrackContainer(Ledger& ledger, const Containers& containers, const std::string& id,
                            const ContainerStart& start) {
  std::optional<Lease<Allocation>> lease = ledger.Acquire<Allocation>(id);
  if (!lease) return AllocationNotFound(id);
  RETURN_IF_ERROR(RefuseIfOutdated(lease->record(), start));
  RETURN_IF_ERROR(containers.Track(lease->record(), start.pid));
  lease->record().terms.Erase<Ttl>();
  return lease->Commit();
}

}  // namespace gpupart
