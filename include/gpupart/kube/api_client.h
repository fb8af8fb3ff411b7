#pragma once

#include <absl/time/time.h>

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "gpupart/base/status.h"

namespace gpupart::kube {

inline constexpr char kResourceApi[] = "/apis/resource.k8s.io/v1";

// A Kubernetes API server. Any thread may call it.
class ApiClient {
 public:
  struct Options {
    // https://HOST:PORT.
    std::string server;
    // The only authority that is trusted.
    std::string ca_file;
    // Read for each call, since the kubelet replaces the token before it expires.
    std::string token_file;
  };

  // Checks the options and that the files can be read, without connecting.
  static absl::StatusOr<ApiClient> Create(Options options);

  // Returns the object that the server answers with. A null `body` sends none. An HTTP 404 is
  // NOT_FOUND, a 422 INVALID_ARGUMENT, and every other failure UNAVAILABLE.
  absl::StatusOr<nlohmann::json> Call(const std::string& method, const std::string& path,
                                      const nlohmann::json& body, absl::Time deadline) const;

 private:
  explicit ApiClient(Options options) : options_(std::move(options)) {}

  Options options_;
};

}  // namespace gpupart::kube
