#include "microvm.h"

#include <algorithm>

#include "gpupart/base/status.h"
#include "gpupart/guest/placement.h"

namespace gpupart {
namespace guest {

absl::StatusOr<MicroVm> PlanMicroVm(const Guest& guest) {
  MicroVm vm;
  ASSIGN_OR_RETURN(vm.devices, DevicesOf(guest));
  std::map<int, int> cell_of_node;
  if (guest.shape.devices_only) {
    int cell = 0;
    for (const int node : guest.shape.host_nodes) cell_of_node.emplace(node, cell++);
  } else {
    ASSIGN_OR_RETURN(vm.size, SizeFor(guest.shape, vm.devices));
    const std::vector<int> nodes = HostNodesOf(vm.devices);
    const std::vector<uint64_t> shares = SplitMemory(
        vm.size.memory, vm.size.huge_page, std::min<size_t>(nodes.size(), vm.size.sockets));
    const std::vector<Vcpus> vcpus =
        DealSockets(SocketsOf(vm.size.vcpus, vm.size.sockets), shares.size());
    for (size_t cell = 0; cell < shares.size(); ++cell)
      vm.cells.push_back({vcpus[cell], shares[cell]});
    // In turns, as in a domain.
    for (size_t index = 0; index < nodes.size(); ++index) {
      const size_t cell = index % vm.cells.size();
      vm.cells[cell].nodes.push_back(nodes[index]);
      cell_of_node[nodes[index]] = static_cast<int>(cell);
    }
  }
  ASSIGN_OR_RETURN(vm.layout, PlanLayout(guest, vm.devices, cell_of_node, {}));
  return vm;
}

std::string SysfsPath(const std::string& source) {
  return absl::StrCat("/sys/bus/", IsMediated(source) ? "mdev" : "pci", "/devices/", source);
}

}  // namespace guest

absl::StatusOr<std::vector<HugePageNeed>> HugePagesFor(const Guest& guest) {
  ASSIGN_OR_RETURN(const guest::MicroVm vm, guest::PlanMicroVm(guest));
  std::vector<HugePageNeed> needs;
  if (vm.size.huge_page == 0) return needs;
  for (const guest::MicroVmCell& cell : vm.cells) {
    needs.push_back({{cell.nodes.begin(), cell.nodes.end()}, vm.size.huge_page, cell.memory});
  }
  if (needs.empty()) needs.push_back({{}, vm.size.huge_page, vm.size.memory});
  return needs;
}

}  // namespace gpupart
