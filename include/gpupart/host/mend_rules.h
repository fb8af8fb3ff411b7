#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpupart/host/findings.h"
#include "gpupart/host/known_parts.h"
#include "gpupart/host/options.h"

// When the daemon may reset a faulty device by itself. No I/O.
namespace gpupart {

// One fault of one part.
struct PartFailure {
  // KnownPart::key.
  std::string part;
  FaultOrigin origin;
  int64_t unix_ms = 0;
};

// Why a reset will not do for this fault, given the part's earlier mends; empty if it may. A fault
// that comes back only under one tenant may be that tenant's doing, and never costs the part.
std::string WhyInspect(const PartFailure& failure, const std::vector<Mend>& earlier,
                       const std::string& boot_id, const MendingOptions& options);

// Whether the failure lies in a window in which too many parts failed. All that one tenant may have
// caused count as one. `all` includes it.
bool IsInBurst(const PartFailure& failure, const std::vector<PartFailure>& all,
               const MendingOptions& options);

}  // namespace gpupart
