#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"

namespace gpupart {

struct Event {
  enum class Severity { kInfo, kWarning, kError };

  std::string type;
  Severity severity = Severity::kInfo;
  std::string message;
  std::string allocation_id;
  std::vector<PciAddress> addresses;
  std::string requested_by;
  std::string recommended_action;
  // Set by the store.
  int64_t unix_ms = 0;
  uint64_t sequence = 0;
  GPUPART_SOME_FIELDS(type, severity, message, allocation_id, addresses, requested_by,
                      recommended_action, unix_ms)
};

}  // namespace gpupart
