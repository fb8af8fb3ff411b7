#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "admission.h"
#include "gpupart/api/server.h"
#include "gpupart/api/services.h"

namespace gpupart {

// The implementation of gpupart.v1.HostService. All of the arguments must outlive it.
std::unique_ptr<grpc::Service> MakeHostService(const Services& services, Admission& admission,
                                               const ServerOptions& options);

}  // namespace gpupart
