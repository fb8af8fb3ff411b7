#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/unique_fd.h"

namespace gpupart {

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  // The value of that header, or empty.
  std::string authorization;
  // JSON, or empty.
  std::string body;
  Milliseconds limit;
  std::stop_token stop;
};

struct HttpReply {
  long status = 0;
  // It can hold secrets.
  std::string body;

  bool ok() const { return status / 100 == 2; }
};

// Asks a server for JSON over HTTP or HTTPS, and keeps a few connections open. It follows no
// redirect. Thread-safe.
class HttpClient {
 public:
  static constexpr size_t kMaxReplyBytes = 32 << 20;

  struct Options {
    // PEM text. If `ca` is given, no other authority is trusted.
    std::string ca;
    std::string certificate;
    std::string key;
    // Whether the environment's proxy is used.
    bool proxy = false;
    // Whether a URL may be one without TLS.
    bool plain_http = false;
  };

  explicit HttpClient(Options options) : options_(std::move(options)) {}

  // Loads libcurl, and fails if the system has none. Without it nothing is a URL.
  static absl::Status CheckLibrary();
  static bool IsUrl(const std::string& text);

  // An error gives libcurl's explanation, which never holds the URL's login. It is UNAUTHENTICATED
  // if the server is not trusted, OUT_OF_RANGE if the reply is too long, and otherwise UNAVAILABLE.
  absl::StatusOr<HttpReply> Send(const HttpRequest& request);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  const Options options_;
  Mutex mutex_;
  UniqueFd ca_file_ ABSL_GUARDED_BY(mutex_);
  std::vector<Handle> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
