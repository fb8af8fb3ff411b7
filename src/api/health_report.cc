#include <absl/strings/match.h>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/faults.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/slice/slices.h"
#include "host_service.h"
#include "requests.h"
#include "responses.h"

namespace gpupart {
namespace {

constexpr size_t kMaxMessageBytes = 4096;

// The error says nothing of GPUs that are not the allocation's.
absl::StatusOr<PciAddress> FindOwnGpu(const Allocation& record, const std::string& name) {
  const std::vector<PciAddress> gpus = record.Gpus();
  if (name.empty() && gpus.size() == 1) return gpus.front();
  const absl::StatusOr<PciAddress> address = PciAddress::Parse(name);
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) {
      const bool named = address.ok() ? *address == function.address
                                      : absl::EqualsIgnoreCase(name, function.part.uuid);
      if (!name.empty() && named && function.kind == DeviceKind::kGpu) return function.address;
    }
  }
  return Error(name.empty() ? Reason::kInvalidRequest : Reason::kUnknownDevice, "gpu is ",
               Quote(name), "; give the UUID or host address of a GPU of the allocation ",
               Quote(record.id), ": ", JoinAddresses(gpus));
}

absl::Status CheckReportable(const Allocation& record) {
  if (SliceOf(record) || RequestOf(record).container) {
    return Error(Reason::kWrongAllocationKind, "the allocation ", Quote(record.id),
                 SliceOf(record) ? " is a slice" : " is for containers",
                 ", and the host sees its Xids itself; report only for a VM's whole GPUs");
  }
  if (record.IsEnding()) return BeingReleased(record.id);
  if (record.phase == Allocation::Phase::kReady) return absl::OkStatus();
  return Error(Reason::kAllocationWaiting, "the allocation ", Quote(record.id),
               " is not ready, so no guest has its GPUs; try again once it is");
}

}  // namespace

absl::StatusOr<PciAddress> TakeHealthReport(const Services& to,
                                            const v1::ReportHealthRequest& request,
                                            const std::string& caller) {
  if (request.allocation_id().empty()) {
    return Invalid("allocation_id is empty; name the guest's allocation");
  }
  if (request.xid() < 1 || request.xid() > kLargestXid) {
    return Invalid("xid is ", request.xid(), "; give the code, from 1 to ", kLargestXid,
                   ", that follows the address in the guest's log");
  }
  if (request.message().size() > kMaxMessageBytes) {
    return Invalid("message has ", request.message().size(),
                   " bytes; send one line of the log, of at most ", kMaxMessageBytes);
  }
  const AllocationPtr record = to.ledger.Find(request.allocation_id());
  if (!record) return AllocationNotFound(request.allocation_id());
  RETURN_IF_ERROR(CheckReportable(*record));
  ASSIGN_OR_RETURN(const PciAddress gpu, FindOwnGpu(*record, request.gpu()));
  RETURN_IF_ERROR(to.health.TakeGuestXid(gpu, request.xid(), request.message(), caller));

  return gpu;
}

}  // namespace gpupart
