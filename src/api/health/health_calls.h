#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "gpupart/core/ledger.h"
#include "gpupart/host/health.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/observer.h"
#include "gpupart/topology/device.h"
#include "gpupart/v1/topology.pb.h"

namespace gpupart {

// Sets `out.health` if the device is one that is watched.
void AddHealth(const HostStatus& host, const Device& device, v1::Device& out);

absl::StatusOr<v1::ReportHealthResponse> TakeHealthReport(const Ledger& ledger,
                                                          const Observer& observer, Health& watch,
                                                          const v1::ReportHealthRequest& request,
                                                          const std::string& caller);

}  // namespace gpupart
