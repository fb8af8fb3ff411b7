#include "responses.h"

#include <google/protobuf/util/time_util.h>

#include "gpupart/allocator/allocator.h"
#include "gpupart/allocator/slices.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/ledger.h"
#include "gpupart/host/faults.h"
#include "gpupart/resources/pkey/pkeys.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

using google::protobuf::util::TimeUtil;

v1::Fabric DescribeFabric(const HostStatus& host) {
  const FabricMode mode = host.topology().fabric_mode();
  const absl::Status& status = host.observed().fabric.value.status;
  v1::Fabric fabric;
  fabric.set_mode(
      Translate(mode, {v1::FABRIC_MODE_NONE, v1::FABRIC_MODE_SHARED, v1::FABRIC_MODE_WHOLE_BOARD}));
  if (host.topology().vgpu_fabric()) fabric.set_mode(v1::FABRIC_MODE_VGPU);
  fabric.set_state(mode != FabricMode::kShared                    ? v1::FABRIC_STATE_NOT_USED
                   : status.ok()                                  ? v1::FABRIC_STATE_READY
                   : ReasonOf(status) == Reason::kFabricWrongMode ? v1::FABRIC_STATE_WRONG_MODE
                                                                  : v1::FABRIC_STATE_UNAVAILABLE);
  fabric.set_detail(Printable(status.message()));
  fabric.set_module_map_complete(host.ModuleMapComplete());
  fabric.set_experimental(mode == FabricMode::kShared &&
                          host.topology().board_generation() == HgxGeneration::kAmpereOrOlder);
  return fabric;
}

v1::SubnetManager DescribeSubnetManager(const SubnetManagerObservation& report) {
  v1::SubnetManager out;
  out.set_kind(report.kind);
  out.set_state(report.kind.empty()  ? v1::SUBNET_MANAGER_STATE_NOT_USED
                : report.status.ok() ? v1::SUBNET_MANAGER_STATE_READY
                                     : v1::SUBNET_MANAGER_STATE_UNAVAILABLE);
  out.set_detail(Printable(report.status.message()));
  return out;
}

}  // namespace

v1::Host DescribeHost(const HostStatus& host) {
  v1::Host out;
  *out.mutable_fabric() = DescribeFabric(host);
  *out.mutable_subnet_manager() = DescribeSubnetManager(host.observed().subnet_manager);
  for (const Capacity& capacity : CapacityBySize(host.supply())) {
    v1::Capacity& size = *out.add_capacity();
    size.set_gpu_count(capacity.gpu_count);
    size.set_free(capacity.free);
    size.set_total(capacity.total);
  }
  *out.mutable_gpus() = CountGpus(host);
  for (const SliceOffer& offer : OfferedSlices(host.SliceSupplyWith()))
    *out.add_offers() = DescribeOffer(offer);
  if (const Cordon* cordon = host.host_cordon()) {
    out.set_cordoned(true);
    out.set_cordon_reason(cordon->reason);
  }
  for (const auto& [address, lost] : LostDevices(host)) {
    out.add_lost_addresses(address.ToString());
    *out.add_lost_devices() = DescribeLost(host, lost);
  }
  out.set_mending(!host.options().mending.enabled    ? v1::MENDING_STATE_OFF
                  : host.observed().mending->stopped ? v1::MENDING_STATE_STOPPED
                                                     : v1::MENDING_STATE_ON);
  out.set_kernel_log_problem(Printable(host.observed().health->log_problem));
  return out;
}

v1::Versions DescribeVersions(const Versions& versions) {
  v1::Versions out;
  out.set_kernel(versions.kernel);
  out.set_bios(versions.bios);
  out.mutable_drivers()->insert(versions.drivers.begin(), versions.drivers.end());
  out.set_fabric_manager(versions.fabric_manager);
  for (const auto& [address, firmware] : versions.gpus) {
    v1::GpuFirmware& gpu = *out.add_gpus();
    gpu.set_address(address.ToString());
    gpu.set_vbios(firmware.vbios);
    gpu.set_gsp(firmware.gsp);
  }
  return out;
}

v1::ListPartitionsResponse DescribePartitions(const HostStatus& host) {
  const Supply& supply = host.supply();
  v1::ListPartitionsResponse response;
  for (const auto& [partition, owner] : host.partitions()) {
    v1::Partition& out = *response.add_partitions();
    out.set_partition_id(partition.id);
    for (const PciAddress& gpu : partition.gpus) out.add_gpu_addresses(gpu.ToString());
    for (const uint32_t module_id : partition.module_ids) out.add_module_ids(module_id);
    out.set_active(partition.active);
    if (owner) out.set_allocation_id(owner->id);
    const absl::Status verdict = Choose(supply, {.partition_id = partition.id}).status();
    out.set_available(verdict.ok());
    out.set_unavailable_reason(Printable(verdict.message()));
  }
  return response;
}

v1::Check DescribeCheck(const HostCheck& check) {
  v1::Check out;
  out.set_name(check.name);
  out.set_result(Translate(check.result,
                           {v1::CHECK_RESULT_PASS, v1::CHECK_RESULT_WARN, v1::CHECK_RESULT_FAIL}));
  out.set_detail(Printable(check.detail));
  out.set_remedy(Printable(check.remedy));
  return out;
}

v1::Event DescribeEvent(const Event& event) {
  v1::Event out;
  out.set_sequence(event.sequence);
  *out.mutable_time() = TimeUtil::MillisecondsToTimestamp(event.unix_ms);
  out.set_type(event.type);
  out.set_severity(Translate(event.severity, {v1::EVENT_SEVERITY_INFO, v1::EVENT_SEVERITY_WARNING,
                                              v1::EVENT_SEVERITY_ERROR}));
  out.set_message(Printable(event.message));
  out.set_allocation_id(event.allocation_id);
  for (const PciAddress& address : event.addresses) out.add_addresses(address.ToString());
  out.set_requested_by(event.requested_by);
  out.set_recommended_action(event.recommended_action);
  out.set_tenant(event.tenant);
  out.mutable_labels()->insert(event.labels.begin(), event.labels.end());
  for (const EventDevice& device : event.devices) {
    v1::EventDevice& added = *out.add_devices();
    added.set_address(device.address.ToString());
    added.set_uuid(device.uuid);
    added.set_serial_number(device.serial);
  }
  if (event.errors) event.errors->WriteTo(*out.mutable_errors());
  return out;
}

}  // namespace gpupart
