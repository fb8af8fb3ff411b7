#include "health_calls.h"

#include <absl/strings/match.h>

#include "../translate.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/device_health.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/slice/slices.h"

namespace gpupart {
namespace {

constexpr size_t kMaxMessageBytes = 4096;

v1::DeviceHealth Describe(const DeviceHealth& health) {
  v1::DeviceHealth out;
  out.set_state(Translate(health.state, {v1::HEALTH_STATE_HEALTHY, v1::HEALTH_STATE_UNKNOWN,
                                         v1::HEALTH_STATE_WARNING, v1::HEALTH_STATE_FAULTY}));
  out.set_detail(Printable(health.detail));
  if (health.action != HealthAction::kNone) {
    out.set_recommended_action(HealthActionName(health.action));
  }
  for (const auto& [key, count] : health.errors) {
    v1::ErrorCount& entry = *out.add_errors();
    entry.set_source(key.first);
    entry.set_code(key.second);
    entry.set_count(count);
  }
  return out;
}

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
  if (SliceOf(record)) {
    return Error(Reason::kWrongAllocationKind, "the allocation ", Quote(record.id),
                 " is a slice, and the host sees the Xids of its GPU itself; report only for whole "
                 "GPUs");
  }
  if (record.IsEnding()) return BeingReleased(record.id);
  if (record.phase == Allocation::Phase::kReady) return absl::OkStatus();
  return Error(Reason::kAllocationWaiting, "the allocation ", Quote(record.id),
               " is not ready, so no guest has its GPUs; try again once it is");
}

}  // namespace

void AddHealth(const HostStatus& host, const Device& device, v1::Device& out) {
  if (const auto health = HealthOf(host, device)) *out.mutable_health() = Describe(*health);
}

absl::StatusOr<v1::ReportHealthResponse> TakeHealthReport(const Ledger& ledger,
                                                          const Observer& observer, Health& watch,
                                                          const v1::ReportHealthRequest& request,
                                                          const std::string& caller) {
  if (request.allocation_id().empty()) {
    return Error(Reason::kInvalidRequest, "allocation_id is empty; name the guest's allocation");
  }
  if (request.xid() < 1 || request.xid() > kLargestXid) {
    return Error(Reason::kInvalidRequest, "xid is ", request.xid(), "; give the code, from 1 to ",
                 kLargestXid, ", that follows the address in the guest's log");
  }
  if (request.message().size() > kMaxMessageBytes) {
    return Error(Reason::kInvalidRequest, "message has ", request.message().size(),
                 " bytes; send one line of the log, of at most ", kMaxMessageBytes);
  }
  const AllocationPtr record = ledger.Find(request.allocation_id());
  if (!record) return AllocationNotFound(request.allocation_id());
  RETURN_IF_ERROR(CheckReportable(*record));
  ASSIGN_OR_RETURN(const PciAddress gpu, FindOwnGpu(*record, request.gpu()));
  RETURN_IF_ERROR(watch.TakeGuestXid(gpu, request.xid(), request.message(), caller));

  v1::ReportHealthResponse response;
  response.set_address(gpu.ToString());
  const HostStatus host = observer.Status();
  const Device* device = host.topology().Find(gpu);
  if (const auto health = device != nullptr ? HealthOf(host, *device) : std::nullopt) {
    *response.mutable_health() = Describe(*health);
  }
  return response;
}

}  // namespace gpupart
