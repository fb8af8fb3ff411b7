#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>

#include "gpupart/allocator/allocator.h"
#include "gpupart/base/text.h"
#include "gpupart/host/faults.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"
#include "responses.h"

namespace gpupart {
namespace {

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

}  // namespace gpupart
