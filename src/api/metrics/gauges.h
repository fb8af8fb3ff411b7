#pragma once

#include <prometheus/collectable.h>

#include <memory>

#include "gpupart/api/server.h"
#include "gpupart/core/reconciler.h"
#include "gpupart/host/observer.h"

namespace gpupart {

// The host's state as metrics, made afresh for each scrape from what the API would answer. That
// never waits for the hardware or the disk. All of the arguments must outlive it.
std::shared_ptr<prometheus::Collectable> MakeGauges(const Observer& observer,
                                                    const Reconciler& reconciler,
                                                    const ServerOptions& options);

}  // namespace gpupart
