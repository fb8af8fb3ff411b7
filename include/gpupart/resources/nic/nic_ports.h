#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/topology/network.h"

// The ports of RDMA NICs, and the settings of their VFs. The calls can block in the NIC's driver.
// Errors are kDriverUnavailable for passing trouble, and kNetworkNotEnforceable where the host's
// set-up rules it out.
namespace gpupart {

// The ports of a physical function on its host driver; none if it shows no RDMA device. For a VF,
// whatever its own driver: its one port, with the GUID or MAC that gpupart gives it. That follows
// from the physical function's and the VF's number, so it is the same every time.
absl::StatusOr<std::vector<NicPort>> ReadNicPorts(Kernel& kernel, const PciAddress& function);

// By the names "nic_firmware", "node_guid" and "port_guids"; nothing if it shows no RDMA device.
std::map<std::string, std::string> ReadNicFacts(Kernel& kernel, const PciAddress& function);

// Gives an InfiniBand VF its GUIDs, or an Ethernet VF its MAC and `vlan`, with spoof checking on
// and trust off. Changes only what differs, so it is safe under a running VM, and reads back.
absl::Status ConfigureVf(Kernel& kernel, const NicPort& port, uint16_t vlan);
absl::StatusOr<bool> VfIsConfigured(Kernel& kernel, const NicPort& port, uint16_t vlan);
// Takes those settings away again, and reads back. A VF that no longer exists has none.
absl::Status ClearVf(Kernel& kernel, const NicPort& port);

}  // namespace gpupart
