#pragma once

#include <functional>
#include <set>
#include <string>

#include "gpupart/base/pci_address.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

struct DiscoveryOptions {
  // The prefix of /sys.
  std::string root;
  HostPolicy policy;
  // An earlier result. Configuration space that it has already read is not read again.
  const Topology* previous = nullptr;

  // Devices whose configuration space must be left alone, with their bridges': reading it blocks
  // during a reset.
  std::function<bool(const PciAddress&)> is_busy;
  // Functions whose configuration space may have changed since `previous`.
  std::set<PciAddress> stale;
};

// Reads the host's PCI devices from sysfs and, through libpci, configuration space. What cannot be
// read is left unknown, so it works without privileges and on partial trees. Changes nothing.
Topology Discover(const DiscoveryOptions& options);

// Whether discovery would now find other devices, or judge a unit differently. Cheap.
bool TopologyChanged(const std::string& root, const Topology& topology);

}  // namespace gpupart
