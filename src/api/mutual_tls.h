#pragma once

#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "gpupart/api/server.h"

namespace gpupart {

// For one port. Each new connection gets the certificates that `live` has at that moment, and open
// ones are left alone. `live` must have `tls`, and outlive the server.
std::shared_ptr<grpc::ServerCredentials> MutualTls(const Published<LiveOptions>& live);

}  // namespace gpupart
