#include "responses.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "gpupart/allocator/allocator.h"
#include "gpupart/allocator/slices.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/ledger.h"
#include "gpupart/host/faults.h"
#include "gpupart/host/neighbours.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/pkey/pkeys.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/slice.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

google::protobuf::Timestamp Timestamp(int64_t unix_ms) {
  return google::protobuf::util::TimeUtil::MillisecondsToTimestamp(unix_ms);
}

v1::PciFunction DescribePci(const Device& device) {
  v1::PciFunction pci;
  pci.set_vendor_id(absl::StrCat(absl::Hex(device.vendor_id, absl::kZeroPad4)));
  pci.set_device_id(absl::StrCat(absl::Hex(device.device_id, absl::kZeroPad4)));
  pci.set_class_code(absl::StrCat(absl::Hex(device.class_code, absl::kZeroPad6)));
  pci.set_subsystem_vendor_id(absl::StrCat(absl::Hex(device.subsystem_vendor_id, absl::kZeroPad4)));
  pci.set_subsystem_device_id(absl::StrCat(absl::Hex(device.subsystem_device_id, absl::kZeroPad4)));
  pci.set_root_bus(Printable(device.root_bus));
  for (const Bar& bar : device.bars) {
    v1::Bar& out = *pci.add_bars();
    out.set_index(bar.index);
    out.set_size_bytes(bar.size);
    out.set_is_64_bit(bar.is_64_bit);
    out.set_prefetchable(bar.prefetchable);
  }
  pci.set_link_speed_gts(device.link_speed_gts);
  pci.set_link_width(device.link_width);
  for (const std::string& method : device.reset_methods) pci.add_reset_methods(method);
  pci.set_boot_vga(device.boot_vga);
  if (device.total_vfs > 0) {
    pci.mutable_sriov()->set_total_vfs(device.total_vfs);
    pci.mutable_sriov()->set_enabled_vfs(device.enabled_vfs);
  }
  if (device.physical_function) pci.set_physical_function(device.physical_function->ToString());
  for (const std::string& name : device.network_interfaces) {
    pci.add_network_interfaces(Printable(name));
  }
  for (const std::string& name : device.rdma_devices) pci.add_rdma_devices(Printable(name));

  const Capabilities& capabilities = device.capabilities;
  pci.set_port_type(Translate(capabilities.port_type,
                              {v1::PORT_TYPE_UNSPECIFIED, v1::PORT_TYPE_ROOT,
                               v1::PORT_TYPE_SWITCH_UPSTREAM, v1::PORT_TYPE_SWITCH_DOWNSTREAM}));
  pci.set_extended_config_known(capabilities.extended_known);
  if (capabilities.acs) {
    pci.mutable_acs()->set_capability(capabilities.acs->capability);
    pci.mutable_acs()->set_control(capabilities.acs->control);
  }
  if (capabilities.ats_enabled) pci.mutable_ats()->set_enabled(*capabilities.ats_enabled);
  pci.set_serial_number(capabilities.serial);
  return pci;
}

v1::DeviceHealth DescribeHealth(const DeviceHealth& health) {
  v1::DeviceHealth out;
  out.set_state(Translate(health.state, {v1::HEALTH_STATE_HEALTHY, v1::HEALTH_STATE_UNKNOWN,
                                         v1::HEALTH_STATE_WARNING, v1::HEALTH_STATE_FAULTY}));
  out.set_detail(Printable(health.detail));
  out.set_reported_by_guest(health.reported_by_guest);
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

v1::Agent DescribeAgent(const GuestWord& word) {
  v1::Agent out;
  *out.mutable_report_time() = Timestamp(word.report_unix_ms);
  out.set_silent(word.silent);
  out.set_self_checked(word.self_checked);
  for (const std::string& failure : word.failed_checks) out.add_failed_checks(failure);
  return out;
}

v1::DeviceState StateOf(const HostStatus& host, size_t unit) {
  const std::optional<Obstacle> obstacle = host.ObstacleOf(unit);
  if (!host.units()[unit].HasRecord() && host.IsBlocked(unit)) return v1::DEVICE_STATE_BLOCKED;
  if (!obstacle) return v1::DEVICE_STATE_FREE;
  if (host.units()[unit].IsCleaning()) return v1::DEVICE_STATE_CLEANING;
  return Translate(obstacle->kind,
                   {v1::DEVICE_STATE_ALLOCATED, v1::DEVICE_STATE_QUARANTINED,
                    v1::DEVICE_STATE_FOREIGN, v1::DEVICE_STATE_CORDONED, v1::DEVICE_STATE_HELD});
}

void AddRecorded(const FunctionRecord& function, v1::Device& out) {
  out.set_host_driver(function.notes.Get<HostSetup>().driver.value_or(""));
  out.set_reset_method(function.reset_method);
}

void AddUnitStatus(const HostStatus& host, size_t unit, const PciAddress& address,
                   v1::Device& out) {
  const UnitStatus& status = host.units()[unit];
  out.set_state(StateOf(host, unit));
  out.set_cordoned(!status.cordon.empty());
  out.set_warm(status.warm);
  out.set_mending(host.observed().mending->under_way.contains(address));
  if (out.state() == v1::DEVICE_STATE_BLOCKED) {
    out.set_state_detail(host.topology().units()[unit].blockers.front().message);
  } else if (const std::optional<Obstacle> obstacle = host.ObstacleOf(unit)) {
    out.set_state_detail(obstacle->detail);
  } else if (host.observed().idle_check == address) {
    out.set_state_detail("an idle check is running, and gives way to an allocation");
  }
  for (const Claim& claim : status.claims) {
    if (claim.allocation->extent == Record::Extent::kPart) {
      out.add_slice_allocation_ids(claim.allocation->id);
    } else if (out.allocation_id().empty()) {
      out.set_allocation_id(claim.allocation->id);
    }
  }
  // Backwards, so that the strongest claim has the last word.
  const std::vector<RecordPtr> records = status.Records();
  for (size_t left = records.size(); left > 0; --left) {
    const Record& record = *records[left - 1];
    if (SliceOf(record) != nullptr) continue;
    for (const UnitRecord& recorded : record.units) {
      for (const FunctionRecord& function : recorded.functions) {
        if (function.address == address) AddRecorded(function, out);
      }
    }
  }
}

v1::Device DescribeAbsent(const FunctionRecord& function) {
  v1::Device out;
  out.set_address(function.address.ToString());
  out.set_kind(DescribeKind(function.kind));
  out.set_numa_node(-1);
  out.set_uuid(function.part.uuid);
  if (function.module_id) out.set_module_id(*function.module_id);
  out.set_state_detail("no longer at this address");
  return out;
}

v1::Device DescribeLost(const HostStatus& host, const LostDevice& lost) {
  v1::Device out = DescribeAbsent(lost.function);
  *out.mutable_health() =
      DescribeHealth({DeviceHealth::State::kFaulty, lost.fault.message, lost.fault.action});
  out.set_state(v1::DEVICE_STATE_QUARANTINED);
  for (const auto& [id, record] : host.ledger().allocations) {
    if (!std::ranges::binary_search(record->Functions(), lost.function.address)) continue;
    out.set_state(v1::DEVICE_STATE_ALLOCATED);
    SliceOf(*record) != nullptr ? out.add_slice_allocation_ids(id) : out.set_allocation_id(id);
  }
  return out;
}

// A part that has left its address is described from the record, never as the part that is there.
v1::Device DescribeMember(const HostStatus& host, const Allocation& record,
                          const FunctionRecord& function) {
  const Device* device = host.topology().Find(function.address);
  v1::Device out;
  if (device != nullptr &&
      ComparePart(function.part, host.observed().PartAt(*device)) != PartMatch::kDifferent) {
    out = DescribeDevice(host, function.address);
  } else if (const auto lost = LostDevices(host); lost.contains(function.address)) {
    out = DescribeLost(host, lost.at(function.address));
  } else {
    out = DescribeAbsent(function);
    out.set_state(v1::DEVICE_STATE_ALLOCATED);
    out.set_allocation_id(record.id);
  }
  AddRecorded(function, out);
  return out;
}

void AddSurroundings(const HostStatus& host, const Allocation& record, v1::Allocation& out) {
  const Topology& topology = host.topology();
  for (const NicPair& pair : AllNicPairs(topology, record)) {
    v1::NicPair& entry = *out.add_nic_pairs();
    entry.set_gpu_address(pair.gpu.ToString());
    entry.set_nic_address(pair.nic.ToString());
    if (topology.Find(pair.gpu) == nullptr || topology.Find(pair.nic) == nullptr) continue;
    entry.set_distance(Translate(
        Distance(topology.LocationOf(pair.gpu), topology.LocationOf(pair.nic)),
        {v1::DISTANCE_SAME_SWITCH, v1::DISTANCE_SAME_SWITCH_TREE, v1::DISTANCE_SAME_HOST_BRIDGE,
         v1::DISTANCE_SAME_NUMA_NODE, v1::DISTANCE_ACROSS_NUMA_NODES}));
  }
  out.set_exclusive_switches(RequestOf(record).exclusive_switches);
}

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

void AddNetwork(const Allocation& record, v1::Allocation& out) {
  for (const UnitRecord& unit : record.units) {
    const auto* membership = unit.notes.Find<Membership>();
    if (membership == nullptr) continue;
    *out.mutable_network() = DescribeNetwork(membership->network);
    for (const NicPort& port : membership->ports) {
      v1::NetworkPort& entry = *out.add_network_ports();
      entry.set_nic_address(port.function.ToString());
      if (port.link == LinkLayer::kInfiniBand) entry.set_port_guid(GuidText(port.guid));
      if (port.mac != 0) entry.set_mac_address(MacText(port.mac));
    }
  }
}

v1::GpuCounts CountGpus(const HostStatus& host) {
  std::map<v1::DeviceState, uint32_t> gpus;
  v1::GpuCounts counts;
  for (size_t unit = 0; unit < host.units().size(); ++unit) {
    const auto count = static_cast<uint32_t>(host.topology().units()[unit].gpus.size());
    gpus[StateOf(host, unit)] += count;
    counts.set_total(counts.total() + count);
  }
  for (const auto& [address, lost] : LostDevices(host))
    counts.set_lost(counts.lost() + (lost.function.kind == DeviceKind::kGpu ? 1 : 0));
  counts.set_total(counts.total() + counts.lost());
  counts.set_free(gpus[v1::DEVICE_STATE_FREE]);
  counts.set_allocated(gpus[v1::DEVICE_STATE_ALLOCATED]);
  counts.set_cleaning(gpus[v1::DEVICE_STATE_CLEANING]);
  counts.set_quarantined(gpus[v1::DEVICE_STATE_QUARANTINED]);
  counts.set_foreign(gpus[v1::DEVICE_STATE_FOREIGN]);
  counts.set_cordoned(gpus[v1::DEVICE_STATE_CORDONED]);
  counts.set_held(gpus[v1::DEVICE_STATE_HELD]);
  counts.set_blocked(gpus[v1::DEVICE_STATE_BLOCKED]);
  return counts;
}

}  // namespace

v1::DeviceKind DescribeKind(DeviceKind kind) {
  return Translate(kind, {v1::DEVICE_KIND_GPU, v1::DEVICE_KIND_NIC, v1::DEVICE_KIND_NVSWITCH,
                          v1::DEVICE_KIND_BRIDGE, v1::DEVICE_KIND_STORAGE,
                          v1::DEVICE_KIND_NVLINK_MANAGEMENT, v1::DEVICE_KIND_OTHER});
}

v1::Device DescribeDevice(const HostStatus& host, const PciAddress& address) {
  v1::Device out;
  out.set_address(address.ToString());
  const Device* device = host.topology().Find(address);
  out.set_numa_node(device != nullptr ? device->numa_node : -1);
  if (device == nullptr) return out;

  out.set_kind(DescribeKind(device->kind));
  if (device->iommu_group) out.set_iommu_group(*device->iommu_group);
  out.set_uuid(host.observed().PartAt(*device).uuid);
  if (const auto module_id = host.observed().ModuleAt(address)) out.set_module_id(*module_id);
  out.set_model(device->model);
  if (device->parent) out.set_parent_address(device->parent->ToString());
  *out.mutable_pci() = DescribePci(*device);
  const std::optional<size_t> unit = host.topology().UnitOf(address);
  const bool sliced =
      unit && std::ranges::any_of(host.units()[*unit].Records(), [](const RecordPtr& record) {
        return SliceOf(*record) != nullptr;
      });
  for (const Blocker& blocker : device->blockers) {
    if (sliced && blocker.cause == Blocker::kHasVfs) continue;
    v1::Blocker& entry = *out.add_blockers();
    entry.set_reason(blocker.Name());
    entry.set_message(blocker.message);
  }
  out.set_driver(Printable(unit ? host.observed().drivers.value.at(address) : device->driver));
  if (unit) AddUnitStatus(host, *unit, address, out);
  if (const auto health = HealthOf(host, *device)) *out.mutable_health() = DescribeHealth(*health);
  return out;
}

v1::GetTopologyResponse DescribeTopology(const HostStatus& host) {
  v1::GetTopologyResponse response;
  for (const Device& device : host.topology().devices()) {
    *response.add_devices() = DescribeDevice(host, device.address);
  }
  for (const auto& [id, members] : host.topology().groups()) {
    v1::IommuGroup& group = *response.add_iommu_groups();
    group.set_id(id);
    for (const PciAddress& member : members) group.add_addresses(member.ToString());
  }
  for (const NumaNode& node : host.topology().numa_nodes()) {
    v1::NumaNode& out = *response.add_numa_nodes();
    out.set_id(node.id);
    out.set_cpus(Printable(node.cpus));
  }
  return response;
}

v1::Allocation DescribeAllocation(const HostStatus& host, const Allocation& record) {
  v1::Allocation out;
  out.set_allocation_id(record.id);
  out.set_tenant(RequestOf(record).tenant);
  out.set_state(
      Translate(record.phase, {v1::ALLOCATION_STATE_PREPARING, v1::ALLOCATION_STATE_READY,
                               v1::ALLOCATION_STATE_RELEASING, v1::ALLOCATION_STATE_RELEASING}));
  for (const Condition& condition : record.conditions) {
    v1::Condition& entry = *out.add_conditions();
    entry.set_type(Translate(
        condition.type,
        {v1::CONDITION_TYPE_DEGRADED, v1::CONDITION_TYPE_WAITING, v1::CONDITION_TYPE_REPORTED}));
    entry.set_reason(condition.reason);
    entry.set_message(Printable(condition.message));
    *entry.mutable_since() = Timestamp(condition.since_unix_ms);
  }
  if (PartitionIdOf(record)) out.set_partition_id(*PartitionIdOf(record));
  std::map<PciAddress, const FunctionRecord*> members;
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) members[function.address] = &function;
  }
  for (const auto& [address, function] : members) {
    *out.add_devices() = DescribeMember(host, record, *function);
  }
  out.set_kind(
      Translate(record.extent, {v1::ALLOCATION_KIND_PASSTHROUGH, v1::ALLOCATION_KIND_FABRIC_ONLY,
                                v1::ALLOCATION_KIND_SLICE}));
  if (RequestOf(record).container) out.set_kind(v1::ALLOCATION_KIND_CONTAINER);
  if (RequestOf(record).generation) out.set_generation(*RequestOf(record).generation);
  if (RequestOf(record).owner_uid) out.set_owner_uid(*RequestOf(record).owner_uid);
  *out.mutable_create_time() = Timestamp(record.created_unix_ms);
  if (const std::optional<Instant> expiry = ExpiryOf(record)) {
    const auto left = std::chrono::ceil<Milliseconds>(*expiry - Clock::now());
    *out.mutable_expire_time() = Timestamp(UnixMilliseconds() + left.count());
  }
  out.set_requested_by(record.requested_by);
  out.mutable_labels()->insert(RequestOf(record).labels.begin(), RequestOf(record).labels.end());
  AddSurroundings(host, record, out);
  AddNetwork(record, out);
  if (const GuestWord* word = host.WordOn(record)) *out.mutable_agent() = DescribeAgent(*word);
  const SliceRecord* slice = SliceOf(record);
  out.set_isolation(DescribeIsolation(slice != nullptr ? IsolationOf(slice->plan.kind)
                                                       : Isolation::kDedicatedGpu));
  if (slice == nullptr) return out;
  *out.mutable_slice() = DescribeSlice(record);
  if (slice->access.vf) {
    v1::Device& vf = *out.add_devices() = DescribeDevice(host, *slice->access.vf);
    vf.set_state(v1::DEVICE_STATE_ALLOCATED);
    vf.set_allocation_id(record.id);
  }
  return out;
}

v1::Network DescribeNetwork(const Network& network) {
  v1::Network out;
  if (network.link == LinkLayer::kInfiniBand) {
    out.set_pkey(network.key);
  } else {
    out.set_vlan(network.key);
  }
  return out;
}

v1::Host DescribeHost(const HostStatus& host) {
  v1::Host out;
  *out.mutable_fabric() = DescribeFabric(host);
  *out.mutable_subnet_manager() = DescribeSubnetManager(host.observed().subnet_manager);
  for (const Capacity& capacity : CapacityBySize(host.SupplyWith())) {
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
  const Supply supply = host.SupplyWith();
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
  *out.mutable_time() = Timestamp(event.unix_ms);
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

v1::MigrationPlan DescribePlan(const Allocation& record, const MigrationTerms& terms) {
  v1::MigrationPlan plan;
  plan.set_allocation_id(record.id);
  plan.set_tenant(RequestOf(record).tenant);
  plan.mutable_labels()->insert(RequestOf(record).labels.begin(), RequestOf(record).labels.end());
  if (SliceOf(record) == nullptr) {
    plan.mutable_gpus()->set_count(record.Gpus().size());
    plan.mutable_nics()->set_per_gpu(NicsPerGpu(record));
    plan.set_exclusive_switches(RequestOf(record).exclusive_switches);
    plan.set_container(RequestOf(record).container);
  } else if (const Slice& slice = SliceOf(record)->plan; slice.kind == Slice::Kind::kMig) {
    plan.mutable_mig()->set_profile(slice.type);
  } else {
    plan.mutable_vgpu()->set_type(slice.type);
    if (slice.scheduler)
      *plan.mutable_vgpu()->mutable_scheduler() = DescribeScheduler(*slice.scheduler);
  }
  if (NetworkOf(record)) *plan.mutable_network() = DescribeNetwork(*NetworkOf(record));
  plan.set_gpu_ids(terms.gpu_ids);
  plan.set_driver_version(terms.driver_version);
  plan.set_vgpu_metadata(terms.vgpu_metadata);
  plan.set_source_device(terms.source_device);
  plan.set_live(terms.cold_reason.empty());
  plan.set_cold_reason(terms.cold_reason);
  return plan;
}

}  // namespace gpupart
