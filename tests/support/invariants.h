#pragma once

#include <string>
#include <vector>

#include "gpupart/sim/machine.h"
#include "support/client.h"

namespace gpupart::testing {

// Whether the daemon has nothing left to do by itself: every allocation is ready and waits for
// nothing, and every quarantine needs an operator.
bool IsSettled(const Client& client);

// Compares what a settled daemon says with what the simulated hardware shows, and returns each
// broken invariant in words: harm done, a device with two owners, an allocation that is not as
// promised, or a device or partition that is neither as it booted nor accounted for.
std::vector<std::string> BrokenInvariants(const Client& client, const sim::Machine& machine);

// Releases everything and resets whatever is quarantined. Returns all that went wrong, including
// each way in which the hardware then differs from how it booted.
std::vector<std::string> FailuresToCleanUp(const Client& client, const sim::Machine& machine);

// Runs ResetDevice on each quarantined GPU, and returns the errors.
std::vector<std::string> ResetQuarantined(const Client& client);

// Starts the VM or container that the allocation is for. It runs until the descriptors are closed.
absl::StatusOr<std::vector<UniqueFd>> StartUsing(const sim::Machine& machine,
                                                 const v1::Allocation& allocation,
                                                 const std::string& tenant);

}  // namespace gpupart::testing
