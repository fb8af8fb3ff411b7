#pragma once

#include <string>

#include "gpupart/lifecycle/host.h"

// Records GPUs that someone else set up as if the daemon had. Neither function changes hardware.
namespace gpupart {

// Fills in the kind and the units from the record's request.
absl::Status PlanAdoption(const HostView& view, Record& record);

// Stores the record as ready, with the steps that a release will have to undo.
absl::Status CommitAdoption(Host& host, Lease& lease, const std::string& caller);

}  // namespace gpupart
