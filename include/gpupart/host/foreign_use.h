#pragma once

#include <set>

#include "gpupart/base/pci_address.h"
#include "gpupart/host/host_status.h"
#include "gpupart/store/store.h"

namespace gpupart {

// Announces each unit that someone else has set up, other than those `known`. Returns them all.
std::set<PciAddress> ReportForeignUse(const HostStatus& host, Store& store,
                                      const std::set<PciAddress>& known);

// The NICs that no record has and no VM can have.
std::set<PciAddress> IdleNics(const HostStatus& host);

}  // namespace gpupart
