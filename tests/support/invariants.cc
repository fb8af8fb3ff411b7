#include "support/invariants.h"

#include <absl/strings/match.h>

#include <map>
#include <set>

#include "gpupart/topology/device.h"
#include "support/boards.h"

namespace gpupart::testing {
namespace {

using Problems = std::vector<std::string>;

std::vector<v1::Device> Quarantined(const Client& client) {
  std::vector<v1::Device> devices;
  const auto topology = client.Ask<v1::GetTopologyResponse>().value();
  for (const v1::Device& device : topology.devices()) {
    if (device.state() == v1::DEVICE_STATE_QUARANTINED) devices.push_back(device);
  }
  return devices;
}

// `unexplained` loses what the slice accounts for.
void CheckSlice(const v1::Allocation& allocation, sim::GpuSlices& unexplained, Problems& problems) {
  const v1::Slice& slice = allocation.slice();
  const std::string& parent = slice.vf_address().empty() ? slice.gpu_address() : slice.vf_address();
  bool exists = true;
  if (slice.has_mig_start()) {
    exists = std::erase_if(unexplained.instances, [&](const auto& each) {
               return each.start == slice.mig_start() && each.size == slice.mig_size() &&
                      (slice.kind() != v1::SLICE_KIND_MIG ||
                       each.uuids == std::vector{slice.mig_uuid()});
             }) == 1;
  }
  if (slice.kind() == v1::SLICE_KIND_VIRTUAL_FUNCTION) {
    exists = std::erase(unexplained.vfio_vfs, parent) == 1;
  } else if (slice.kind() != v1::SLICE_KIND_MIG) {
    exists &= std::erase_if(unexplained.vgpus, [&](const auto& each) {
                return each.parent == parent && each.mdev_uuid == slice.mdev_uuid() &&
                       each.type.ends_with(slice.type()) &&
                       each.mig_start.value_or(0) == slice.mig_start();
              }) == 1;
  }
  if (!exists)
    problems.push_back(allocation.allocation_id() + " is ready, but has no slice of its own");
}

void CheckAllocation(const v1::Allocation& allocation, const sim::Machine& machine,
                     std::set<uint32_t>& unexplained_partitions, Problems& problems) {
  const std::string& id = allocation.allocation_id();
  for (const v1::Device& device : allocation.devices()) {
    if (allocation.has_slice()) break;
    if (IsVfioDriver(machine.Driver(Pci(device.address()))) ==
        (allocation.kind() == v1::ALLOCATION_KIND_CONTAINER)) {
      problems.push_back(
          absl::StrCat(id, " is ready, but ", device.address(), " is on the wrong driver"));
    }
    if (device.kind() == v1::DEVICE_KIND_GPU && device.reset_method().empty()) {
      problems.push_back(absl::StrCat(id, " is ready, but ", device.address(), " was not reset"));
    }
  }
  for (const v1::NetworkPort& port : allocation.network_ports()) {
    const PciAddress nic = Pci(port.nic_address());
    const v1::Network& network = allocation.network();
    if (network.has_pkey() ? machine.Pkeys(nic) != std::set{static_cast<Pkey>(network.pkey())}
                           : !port.mac_address().empty() &&
                                 machine.VfSettings(nic)[VfSetting::kVlan] != network.vlan()) {
      problems.push_back(
          absl::StrCat(id, " is ready, but ", port.nic_address(), " is not in its network alone"));
    }
  }
  if (!allocation.has_partition_id()) return;
  if (unexplained_partitions.erase(allocation.partition_id()) == 0) {
    problems.push_back(id + " is ready, but its partition is not active");
  }
  if (machine.PartitionGpus(allocation.partition_id()) != GpusOf(allocation)) {
    problems.push_back(id + " is not exactly its partition");
  }
}

}  // namespace

bool IsSettled(const Client& client) {
  if (client.Host().fabric().state() == v1::FABRIC_STATE_UNAVAILABLE) return false;
  bool sliced = false;
  for (const v1::Allocation& allocation : client.List()) {
    if (allocation.state() != v1::ALLOCATION_STATE_READY) return false;
    sliced |= allocation.has_slice();
    for (const v1::Condition& condition : allocation.conditions()) {
      if (condition.type() == v1::CONDITION_TYPE_WAITING) return false;
    }
  }
  // A GPU with a live slice counts as allocated; only the check shows a quarantined slice on it.
  if (sliced && absl::StrContains(client.Check("quarantine").detail(), "retries by itself")) {
    return false;
  }
  const std::vector<v1::Device> quarantined = Quarantined(client);
  return std::all_of(quarantined.begin(), quarantined.end(), [](const v1::Device& device) {
    return absl::StrContains(device.state_detail(), "gpupartctl reset");
  });
}

Problems BrokenInvariants(const Client& client, const sim::Machine& machine) {
  Problems problems = machine.Violations();
  const std::vector<uint32_t> active = machine.ActivePartitions();
  std::set<uint32_t> unexplained_partitions(active.begin(), active.end());
  std::map<std::string, std::string> owners;
  for (const v1::Device& device : Quarantined(client)) owners[device.address()] = "quarantine";
  std::map<std::string, sim::GpuSlices> unexplained_slices;
  for (const v1::Allocation& allocation : client.List()) {
    CheckAllocation(allocation, machine, unexplained_partitions, problems);
    if (allocation.has_slice()) {
      const std::string& gpu = allocation.slice().gpu_address();
      CheckSlice(allocation,
                 unexplained_slices.emplace(gpu, machine.Slices(Pci(gpu))).first->second, problems);
      continue;
    }
    for (const v1::Device& device : allocation.devices()) {
      if (owners.emplace(device.address(), allocation.allocation_id()).second) continue;
      problems.push_back(absl::StrCat("double allocation: ", device.address(), " is in ",
                                      owners[device.address()], " and ",
                                      allocation.allocation_id()));
    }
  }
  for (const auto& [gpu, left] : unexplained_slices) {
    if (!owners.emplace(gpu, "slices").second)
      problems.push_back("double allocation: " + gpu + " is both whole and sliced");
    if (left.instances.size() + left.vgpus.size() + left.vfio_vfs.size() > 0 &&
        !absl::StrContains(client.Check("quarantine").detail(), gpu)) {
      problems.push_back("leak: a slice of " + gpu + " has no owner");
    }
  }
  for (const uint32_t id : unexplained_partitions) {
    problems.push_back(absl::StrCat("leak: partition ", id, " is active"));
  }
  // A switch port may differ for the sake of a device below it, and a VF for its GPU's.
  const auto topology = client.Ask<v1::GetTopologyResponse>().value();
  for (int left = topology.devices_size(); left > 0; --left) {
    const v1::Device& device = topology.devices(left - 1);
    if (device.warm()) owners.emplace(device.address(), "the warm pool");
    if (owners.contains(device.pci().physical_function()))
      owners.emplace(device.address(), "its GPU");
    if (owners.contains(device.address())) {
      if (!device.parent_address().empty())
        owners.emplace(device.parent_address(), "a device below");
    }
  }
  for (const auto& [address, what] : machine.DifferencesFromBoot()) {
    if (!owners.contains(address.ToString())) {
      problems.push_back(absl::StrCat("leak: ", address.ToString(), " has no owner: ", what));
    }
  }
  return problems;
}

absl::StatusOr<std::vector<UniqueFd>> StartUsing(const sim::Machine& machine,
                                                 const v1::Allocation& allocation,
                                                 const std::string& tenant) {
  const v1::Slice& slice = allocation.slice();
  if (allocation.kind() == v1::ALLOCATION_KIND_CONTAINER) {
    std::vector<UniqueFd> opened;
    for (const PciAddress& gpu : GpusOf(allocation)) {
      ASSIGN_OR_RETURN(opened.emplace_back(), machine.OpenOnHost(gpu));
    }
    return opened;
  }
  if (!allocation.has_slice()) {
    std::vector<PciAddress> devices = GpusOf(allocation);
    for (const v1::NicPair& pair : allocation.nic_pairs())
      devices.push_back(Pci(pair.nic_address()));
    return machine.StartVm(tenant, devices);
  }
  return slice.has_iommu_group()
             ? machine.StartVmOnGroup(tenant, static_cast<int>(slice.iommu_group()))
             : machine.StartContainer(slice.mig_uuid());
}

Problems ResetQuarantined(const Client& client) {
  Problems problems;
  for (const v1::Device& device : Quarantined(client)) {
    if (device.kind() != v1::DEVICE_KIND_GPU && device.kind() != v1::DEVICE_KIND_NIC) continue;
    const absl::Status status = client.Call("ResetDevice", "address: '" + device.address() + "'");
    if (!status.ok()) problems.push_back(status.ToString());
  }
  return problems;
}

Problems FailuresToCleanUp(const Client& client, const sim::Machine& machine) {
  for (const v1::Allocation& allocation : client.List()) {
    const absl::Status status = client.Release(allocation.allocation_id()).status();
    if (!status.ok()) return {status.ToString()};
  }
  Problems problems = ResetQuarantined(client);
  for (const std::string& problem : BrokenInvariants(client, machine)) problems.push_back(problem);
  const v1::GpuCounts gpus = client.Host().gpus();
  if (gpus.free() != gpus.total())
    problems.push_back("not all are free: " + gpus.ShortDebugString());
  return problems;
}

}  // namespace gpupart::testing
