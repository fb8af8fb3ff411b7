#pragma once

#include <bitset>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/guest/guest.h"

// Where each passed function sits in the guest's PCIe tree. Every format is written from this.
namespace gpupart::guest {

inline constexpr int kBusCount = 256;
// QEMU's name for Endpoint::clique.
inline constexpr char kCliqueProperty[] = "x-nv-gpudirect-clique";

// A PCIe link of the host. All zero if unknown.
struct Link {
  double speed_gts = 0;
  int width = 0;

  double bandwidth() const { return speed_gts * width; }
};

enum class BridgeKind { kExpander, kRootPort, kUpstreamPort, kDownstreamPort };

struct Bridge {
  BridgeKind kind = BridgeKind::kExpander;
  // Unique in the guest, and valid in a libvirt alias and as a QEMU id.
  std::string name;
  // An index into Layout::bridges. An expander has neither a parent nor a fixed address.
  size_t parent = 0;
  PciAddress address;
  bool multifunction = false;
  // The number that firmware gives the bus below it.
  int bus = 0;
  // The guest NUMA cell that it belongs to.
  std::optional<int> cell;
  // Of an upstream port: the host switch's link towards the CPU.
  Link link;
};

struct Endpoint {
  // For a slice this is its GPU, which decides its place, link and BAR sizes.
  const Device* host = nullptr;
  // What is passed; see PassedDevices.
  std::string source;
  std::string name;
  size_t parent = 0;
  PciAddress address;
  bool multifunction = false;
  Link link;
  // GPUs with the same number may talk to each other directly. Only on request.
  std::optional<int> clique;
};

struct Layout {
  // Both are in depth-first order, so parents come first.
  std::vector<Bridge> bridges;
  std::vector<Endpoint> endpoints;
  // The guest sees no bridge, and only NCCL's file tells of the switches.
  bool flat = false;

  // The bridges above an endpoint, from its expander down.
  std::vector<size_t> PathTo(const Endpoint& endpoint) const;
};

// The bus numbers that the rest of the VM needs.
struct BusesInUse {
  // How many from 0 up: the root bus and the bridges below it.
  int low = 16;
  // Those of other expanders.
  std::bitset<kBusCount> others;
};

// Endpoint::name for one of PassedDevices.
std::string EndpointName(const Guest& guest, const std::string& source);

// Whether one of PassedDevices is a UUID.
bool IsMediated(const std::string& source);

// The guest's functions, checked, in address order and without repeats. For a slice, its GPU.
absl::StatusOr<std::vector<const Device*>> DevicesOf(const Guest& guest);

// The known host NUMA nodes of the devices, ascending.
std::vector<int> HostNodesOf(const std::vector<const Device*>& devices);

// One expander for each host NUMA node, numbered down from bus 255. Below it are the host switches
// at which paths to the devices part, or one switch for a card that has its switches to itself.
// Fails with kDomainUnsuitable if bus numbers run out.
absl::StatusOr<Layout> PlanLayout(const Guest& guest, const std::vector<const Device*>& devices,
                                  const std::map<int, int>& cell_of_node, BusesInUse buses);

}  // namespace gpupart::guest
