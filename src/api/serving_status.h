#pragma once

#include <memory>

#include "admission.h"

namespace grpc {
class Service;
}

namespace gpupart {

// grpc.health.v1.Health, which says SERVING until `admission` is closed. It asks for no role.
//
// gRPC has one of its own, but that starts up to 16 threads, which each wake twice a second.
std::unique_ptr<grpc::Service> MakeServingStatus(Admission& admission);

}  // namespace gpupart
