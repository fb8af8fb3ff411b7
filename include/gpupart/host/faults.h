#pragma once

#include <absl/strings/string_view.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/host_status.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/nvidia/xid_rules.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

// How faults relate to the topology and the ledger. No I/O.
namespace gpupart {

bool IsSwitch(const Topology& topology, const PciAddress& address);

// The physical function whose health is the device's; nothing if the device is not watched.
std::optional<PciAddress> WatchedAs(const Topology& topology, const Device& device);

// The same of several functions, each once.
std::vector<PciAddress> WatchedAmong(const Topology& topology,
                                     const std::vector<PciAddress>& functions);

// A concern whose message is the device's address and then `what`.
Concern About(const PciAddress& device, HealthAction action, absl::string_view what);

// As: Xid 79 (fallen off the bus)
std::string DescribeCode(const char* name, uint32_t code, const Verdict& verdict);
// The start of the log's text, to follow that; empty if there is none.
std::string QuoteLogged(absl::string_view text);

// The cause of a quarantine for a concern that calls for one.
Condition CauseFor(const Concern& concern);
// The reverse; nothing if the health watch did not make the quarantine.
std::optional<Concern> ConcernOf(const Quarantine& quarantine);

// The same in the boot `boot_id`, and also of a quarantine for a step that the hardware failed.
std::optional<Concern> FaultIn(const Quarantine& record, const std::string& boot_id);

// The gravest of those quarantines on any of `functions`, other than the record `except`.
std::optional<Concern> GravestFault(const LedgerSnapshot& ledger, const std::string& boot_id,
                                    const std::vector<PciAddress>& functions,
                                    const std::string& except = "");

struct DeviceHealth {
  enum class State { kHealthy, kUnknown, kWarning, kFaulty };

  State state = State::kHealthy;
  std::string detail;
  HealthAction action = HealthAction::kNone;
  ErrorCounts errors;
  bool reported_by_guest = false;
};

// Nothing unless the device is a GPU, an NVSwitch or a NIC that can be handed out.
std::optional<DeviceHealth> HealthOf(const HostStatus& host, const Device& device);

struct LostDevice {
  // As it was last seen.
  FunctionRecord function;
  Concern fault;
};

// The devices that have left the topology in this boot, and are quarantined for their return.
std::map<PciAddress, LostDevice> LostDevices(const HostStatus& host);

// The row "health" of CheckHost, without its name.
HostCheck CheckHealth(const HostStatus& host);

}  // namespace gpupart
