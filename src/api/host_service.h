#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "gate.h"
#include "gpupart/api/server.h"

namespace gpupart {

// The implementation of gpupart.v1.HostService. All of the arguments must outlive it.
std::unique_ptr<grpc::Service> MakeHostService(Host& host, const Reconciler& reconciler, Gate& gate,
                                               const ServerOptions& options);

}  // namespace gpupart
