#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "gpupart/base/pci_address.h"
#include "gpupart/resources/gpu/health_options.h"

namespace gpupart {

// By source and code, such as "xid" and "79".
using ErrorCounts = std::map<std::pair<std::string, std::string>, uint64_t>;

// Something that is wrong with a device.
struct Concern {
  HealthAction action = HealthAction::kNone;
  // Names the device.
  std::string message;

  friend bool operator==(const Concern&, const Concern&) = default;
};

// What the health watch knows beyond the ledger's quarantines. Maps are by physical function.
struct HealthObservation {
  // Why the kernel's log cannot be read; empty if it can.
  std::string log_problem;
  std::map<PciAddress, ErrorCounts> errors;
  std::map<PciAddress, Concern> concerns;
  // By a function of each unit: a fault whose quarantine the disk has not taken yet.
  std::map<PciAddress, std::string> unrecorded;
};

}  // namespace gpupart
