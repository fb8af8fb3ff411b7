#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "gpupart/allocator/allocator.h"
#include "gpupart/allocator/pairing.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/partition.h"
#include "gpupart/topology/topology.h"
#include "planning.h"

namespace gpupart {
namespace {

// One address for each NIC, whichever of its functions were named.
std::vector<PciAddress> TakeOutNics(const Topology& topology, std::vector<PciAddress>& addresses) {
  std::set<PciAddress> nics;
  std::erase_if(addresses, [&](const PciAddress& address) {
    const std::optional<size_t> unit = topology.UnitOf(address);
    if (!unit || !topology.units()[*unit].gpus.empty()) return false;
    nics.insert(topology.units()[*unit].nics.front());
    return true;
  });
  return {nics.begin(), nics.end()};
}

std::set<int> UsersOf(const Observation& observed, const PciAddress& gpu) {
  std::set<int> pids;
  if (const auto found = observed.holders->found.value.find(gpu);
      found != observed.holders->found.value.end()) {
    for (const Holder& holder : found->second) pids.insert(holder.pid);
  }
  return pids;
}

// Why the partition cannot be these GPUs, some of whose module ids are unknown; empty if it can.
std::string Contradiction(const HostStatus& host, const Partition& partition,
                          const std::vector<PciAddress>& gpus) {
  const Observation& observed = host.observed();
  if (gpus.size() != partition.module_ids.size()) {
    return "it has " + Count(partition.module_ids.size(), "GPU");
  }
  for (const PciAddress& gpu : partition.gpus) {
    if (!std::ranges::binary_search(gpus, gpu)) return gpu.ToString() + " is known to be in it";
  }
  // Only its being active speaks for the claim, and activating a wrong one would cut another's.
  if (!partition.active) return "it is not active";
  const std::vector<PciAddress>& board = host.topology().board_gpus();
  for (const PciAddress& gpu : gpus) {
    if (!std::ranges::binary_search(board, gpu)) return gpu.ToString() + " is not on the board";
    if (std::ranges::binary_search(partition.gpus, gpu)) continue;
    if (const auto module = observed.ModuleAt(gpu)) {
      return absl::StrCat(gpu.ToString(), " is module ", *module, ", which is not in it");
    }
    if (!IsVfioDriver(observed.drivers.value.at(gpu))) return gpu.ToString() + " is not on VFIO";
  }
  // A VM has exactly one partition.
  const std::set<int> users = UsersOf(observed, gpus.front());
  for (const PciAddress& gpu : board) {
    const bool same_vm = UsersOf(observed, gpu) == users;
    const bool named = std::ranges::binary_search(gpus, gpu);
    if (named == same_vm || (!named && users.empty())) continue;
    return absl::StrCat(gpus.front().ToString(), " and ", gpu.ToString(),
                        same_vm ? " are in the same VM" : " are not in the same VM");
  }
  return "";
}

// NVML cannot see a GPU that a VM has, so the operator's word has to do where nothing is against
// it.
absl::Status TakeWordForPartition(const HostStatus& host, const GpuRequest& request,
                                  Supply& supply) {
  if (!request.partition_id || request.addresses.empty()) return absl::OkStatus();
  const auto partition =
      std::ranges::find(supply.partitions, *request.partition_id, &Partition::id);
  if (partition == supply.partitions.end() || partition->Mapped()) return absl::OkStatus();
  if (const std::string why = Contradiction(host, *partition, request.addresses); !why.empty()) {
    return Error(Reason::kNotAdoptable, "partition ", partition->id, " cannot be ",
                 request.addresses, ": ", why,
                 "; compare \"gpupartctl partitions\" with the VM's devices");
  }
  partition->gpus = request.addresses;
  return absl::OkStatus();
}

absl::Status AskForBoth(const HostStatus& host) {
  std::vector<std::string> candidates;
  for (const PartitionStatus& status : host.partitions()) {
    const Partition& partition = status.partition;
    if (!partition.active || partition.Mapped() || status.owner) continue;
    candidates.push_back(
        absl::StrCat(partition.id, " (", Count(partition.module_ids.size(), "GPU"), ")"));
  }
  if (candidates.empty()) return absl::OkStatus();
  return Error(Reason::kModuleMapUnknown,
               "the module ids of GPUs on VFIO are unknown, and PCI order does not give them; give "
               "the VM's GPUs with --device and its partition with --partition. Active: ",
               absl::StrJoin(candidates, ", "));
}

}  // namespace

absl::Status PlanAdoption(const HostStatus& host, Allocation& record) {
  Supply supply = host.SupplyWith([](UnitStatus& status) {
    status = {.claims = status.claims,
              .quarantines = status.quarantines,
              .foreign_slices = status.foreign_slices};
  });
  GpuRequest request = RequestOf(record).gpus;
  const std::vector<PciAddress> nics = TakeOutNics(host.topology(), request.addresses);
  if (request.addresses.empty() && !request.partition_id) {
    return Error(Reason::kNotAdoptable, "NICs are adopted with their GPUs; name those too");
  }
  RETURN_IF_ERROR(TakeWordForPartition(host, request, supply));
  const absl::StatusOr<Choice> chosen = Choose(supply, request, Purpose::kFabricOnly);
  if (!chosen.ok() && ReasonOf(chosen.status()) == Reason::kModuleMapUnknown) {
    RETURN_IF_ERROR(AskForBoth(host));
  }
  ASSIGN_OR_RETURN(Choice choice, chosen);
  TakeUnits(record, host, {choice});
  choice.nics = PairGiven(host.topology(), record.Gpus(), nics);
  RETURN_IF_ERROR(CheckNicsAreFree(supply, choice.nics));
  TakeUnits(record, host, {choice});
  record.terms.Edit<Explanation>().text =
      "These GPUs were adopted as someone else had set them up.";

  std::vector<PciAddress> on_vfio;
  std::vector<PciAddress> on_host;
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) {
      (IsVfioDriver(*function.notes.Get<HostSetup>().driver) ? on_vfio : on_host)
          .push_back(function.address);
    }
  }
  const std::vector<PciAddress> gpus = record.Gpus();
  bool active = false;
  for (const PartitionStatus& status : host.partitions()) {
    const Partition& partition = status.partition;
    if (partition.id == PartitionIdOf(record)) {
      active = partition.active;
    } else if (partition.active && std::ranges::find_first_of(gpus, partition.gpus) != gpus.end()) {
      return Error(Reason::kNotAdoptable, "the active partition ", partition.id, " (",
                   partition.gpus, ") overlaps these GPUs; adopt exactly that one");
    }
  }

  if (on_vfio.empty() && active && nics.empty()) {
    record.extent = Record::Extent::kReservation;
    return absl::OkStatus();
  }
  if (on_vfio.empty()) {
    return Error(Reason::kNotAdoptable, "nobody has set up ", gpus,
                 ": no VFIO driver and no active partition; allocate them instead");
  }
  if (!on_host.empty()) {
    return Error(Reason::kNotAdoptable, on_vfio, " on VFIO must go with ", on_host,
                 ", which is not; bind all of them to vfio-pci first");
  }
  RETURN_IF_ERROR(Choose(supply, request).status());
  if (PartitionIdOf(record) && !active) {
    record.conditions = {Waiting(condition::kPartitionInactive, "it was adopted while inactive")};
  }
  return absl::OkStatus();
}

}  // namespace gpupart
