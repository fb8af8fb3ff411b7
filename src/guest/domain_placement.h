#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <pugixml.hpp>
#include <vector>

#include "gpupart/guest/placement.h"
#include "id_set.h"
#include "sizing.h"

// What a domain says about its vCPUs and memory, gathered from all the places where it can.
namespace gpupart::guest {

struct GuestCell {
  IdSet vcpus;
  uint64_t memory = 0;
  // The host nodes that its memory is bound to, and the host CPUs that its vCPUs are pinned to.
  // Empty if the domain does not say.
  IdSet bound_nodes;
  IdSet pinned_cpus;
  // As in HugePageNeed; absent for ordinary pages.
  std::optional<uint64_t> huge_page;
};

struct DomainPlacement {
  // Fails with kDomainUnsuitable on a value that cannot be read.
  static absl::StatusOr<DomainPlacement> Read(pugi::xml_node domain);

  // The host CPUs that the vCPU may run on; empty for any.
  const IdSet& PinOf(int vcpu) const;
  bool HasPins() const { return all_pin.any() || !pins.empty(); }
  VmPlacement Summary() const;

  int vcpus = 1;
  std::vector<Vcpus> sockets;
  // The vCPUs that it starts with.
  IdSet online;
  // From <vcpu cpuset>, and by vCPU from <vcpupin>.
  IdSet all_pin;
  std::map<int, IdSet> pins;
  // numad chooses the nodes when it starts.
  bool automatic = false;
  // The domain as if it were one cell, and its own cells by id.
  GuestCell whole;
  std::map<int, GuestCell> cells;
};

}  // namespace gpupart::guest
