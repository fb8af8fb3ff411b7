#pragma once

#include <map>
#include <string>

#include "gpupart/base/pci_address.h"
#include "gpupart/topology/network.h"

namespace gpupart {

// The config's "network" section. With no range, NICs are handed out in no network.
struct NetworkOptions {
  // The keys that may be given to tenants. Those outside are never added or removed.
  std::map<LinkLayer, KeyRange> ranges;
  std::map<std::string, Network> tenants;
  // The operator keeps tenants' NICs apart, so they may go out in no network.
  bool isolated_elsewhere = false;
  // The switch ports keep each whole card in its tenant's VLAN.
  bool switch_enforces_vlans = false;
  // For ports that are never seen on their host driver.
  std::map<PciAddress, Guid> port_guids;

  bool Allows(const Network& network) const {
    const auto range = ranges.find(network.link);
    return range != ranges.end() && network.key >= range->second.first &&
           network.key <= range->second.last;
  }
};

}  // namespace gpupart
