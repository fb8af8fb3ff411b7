#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"

namespace gpupart {

// The key-value pairs that a caller has put on an allocation.
using LabelMap = std::map<std::string, std::string>;

// A physical part that an event is about. Either name may be unknown.
struct EventDevice {
  PciAddress address;
  std::string uuid;
  std::string serial;
  GPUPART_FIELDS(address, uuid, serial)
};

// Errors of one kind on one device, within a minute.
struct ErrorCount {
  std::string source;
  std::string code;
  uint64_t count = 0;
  GPUPART_FIELDS(source, code, count)
};

struct Event {
  enum class Severity { kInfo, kWarning, kError };

  std::string type;
  Severity severity = Severity::kInfo;
  std::string message;
  std::string allocation_id;
  std::vector<PciAddress> addresses;
  std::string requested_by;
  std::string recommended_action;
  // Those that are left empty are filled in when it is committed.
  std::string tenant;
  std::vector<EventDevice> devices;
  int64_t unix_ms = 0;
  std::optional<ErrorCount> errors;
  LabelMap labels;
  // It goes into its devices' histories, and not into the event log.
  bool history_only = false;
  // Set by the store.
  uint64_t sequence = 0;
  GPUPART_SOME_FIELDS(type, severity, message, allocation_id, addresses, requested_by,
                      recommended_action, tenant, devices, unix_ms, errors, labels)
};

}  // namespace gpupart
