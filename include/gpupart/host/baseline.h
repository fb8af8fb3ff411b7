#pragma once

#include <span>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/core/records.h"
#include "gpupart/host/options.h"

namespace gpupart {

// Compares what a device says of itself with its baseline. No I/O.

struct FactRule {
  enum Kind {
    // The driver can set it, and a reset makes it so.
    kSetting,
    // Only the GPU's registers show it.
    kMode,
    kFirmware,
    // It only grows, unless someone erases it.
    kCounter,
  };

  const char* name;
  Kind kind;
  // The command that sets it, with {address} and {value}; empty if there is none.
  const char* command;
};

// The facts that are compared. Any other is only recorded.
std::span<const FactRule> FactRules();

struct Difference {
  const FactRule* rule;
  std::string wanted;
  std::string found;
};

// Looks at the modes alone, or at all else. What was not read does not differ.
std::vector<Difference> Compare(const Facts& baseline, const HandOverOptions& options,
                                const Facts& found, bool modes = false);

// Adds what the baseline lacks if `may_add`, and raises its counters.
void ExtendBaseline(Facts& baseline, const Facts& found, bool may_add);

// What has changed, from what to what, and how to mend it.
std::string Explain(const PciAddress& device, const std::vector<Difference>& differences);

}  // namespace gpupart
