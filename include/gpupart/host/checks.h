#pragma once

#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/health.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/known_parts.h"
#include "gpupart/host/observer.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/libvirt/libvirt.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/pkey/pkeys.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/holders.h"
#include "gpupart/resources/vfio/vfio.h"
#include "gpupart/store/store.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

// Says what is wrong with the host. Changes no hardware. Thread-safe.
struct Checks {
  // Both observe the host afresh. The second gives the first few of them, which need no stored
  // state.
  std::vector<HostCheck> All();
  std::vector<HostCheck> OfSetup();

  Observer& observer;
  Health& health;
  PciBus& bus;
  const Vfio& vfio;
  Pkeys& pkeys;
  Store& store;
  const KnownParts& parts;
  const Libvirt& libvirt;
  // The prefix of /sys.
  const std::string root;
};

// Makes every read-only call that an allocation depends on, and says what each gave. Then come
// Checks::OfSetup.
std::vector<HostCheck> Preflight(Gpus& gpus, Slices& slices, Holders& holders, Checks& checks,
                                 const Observer& observer, bool sees_all_processes);

// The functions whose configuration space CheckGpuDirect depends on.
std::vector<PciAddress> GpuDirectFunctions(const Topology& topology);

// One check for each GPU with the NIC that it has, or would get on an empty host: whether
// GPUDirect RDMA in a VM crosses their switch directly, and what is missing.
std::vector<HostCheck> CheckGpuDirect(const HostStatus& host);

// Whether this libvirt, if there is one, can start a domain on what the host hands out.
HostCheck CheckLibvirtVersion(const HostStatus& host, std::optional<uint64_t> version,
                              const std::string& root);

// Whether tenants' NICs are kept apart. Asks the subnet manager, if there is one.
std::vector<HostCheck> CheckNetworks(Pkeys& pkeys, const HostStatus& host);

}  // namespace gpupart
