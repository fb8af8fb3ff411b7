#pragma once

#include <absl/strings/string_view.h>

#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/host/health_observation.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

// How faults relate to the topology and the ledger. No I/O.
namespace gpupart {

// The physical function whose health is the device's; nothing if the device is not watched.
std::optional<PciAddress> WatchedAs(const Topology& topology, const Device& device);

// The same of several functions, each once.
std::vector<PciAddress> WatchedAmong(const Topology& topology,
                                     const std::vector<PciAddress>& functions);

// A concern whose message is the device's address and then `what`.
Concern About(const PciAddress& device, HealthAction action, absl::string_view what);

// The cause of a quarantine for a concern that calls for one.
Condition CauseFor(const Concern& concern);
// The reverse; nothing if the health watch did not make the quarantine.
std::optional<Concern> ConcernOf(const Quarantine& quarantine);

// The gravest of those quarantines on any of `functions`, other than the record `except`.
std::optional<Concern> GravestFault(const LedgerSnapshot& ledger, const std::string& boot_id,
                                    const std::vector<PciAddress>& functions,
                                    const std::string& except = "");

}  // namespace gpupart
