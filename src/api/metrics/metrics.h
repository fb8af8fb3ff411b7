#pragma once

#include <prometheus/collectable.h>
#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/family.h>
#include <prometheus/histogram.h>

#include <memory>
#include <string>
#include <vector>

#include "gpupart/api/server.h"
#include "gpupart/base/status.h"
#include "gpupart/core/reconciler.h"
#include "gpupart/core/step_runner.h"
#include "gpupart/host/observer.h"

namespace grpc {
class ServerBuilder;
}

namespace gpupart {

// Serves GET /metrics, and nothing else, at an address from ParseHttpAddress. The result does not
// keep `sources` alive.
absl::StatusOr<std::unique_ptr<prometheus::Exposer>> Expose(
    const std::string& address,
    const std::vector<std::shared_ptr<prometheus::Collectable>>& sources);

// The host's state as metrics, made afresh for each scrape from what the API would answer. That
// never waits for the hardware or the disk. All of the arguments must outlive it.
std::shared_ptr<prometheus::Collectable> MakeGauges(const Observer& observer,
                                                    const Reconciler& reconciler,
                                                    const ServerOptions& options,
                                                    const Published<LiveOptions>& live);

// Counts and times the calls of HostService, and the steps, from now on. It must outlive the server
// that `builder` makes.
std::shared_ptr<prometheus::Collectable> MakeLatencies(StepRunner& steps,
                                                       grpc::ServerBuilder& builder);

}  // namespace gpupart
