#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gpupart/http/client.h"
#include "gpupart/resources/pkey/subnet_manager_options.h"

namespace gpupart {

struct UfmRequest {
  std::string method;
  // Below the base, such as "/app/ufm_version".
  std::string path;
  // JSON, or empty.
  std::string body;
};

// Makes authenticated HTTPS requests of UFM, and keeps its connections open. Thread-safe.
class UfmSession {
 public:
  static absl::StatusOr<std::unique_ptr<UfmSession>> Make(const UfmOptions& options);

  // Tries up to three times while there is no answer, a 429 or a 5xx, so the request must be safe
  // to repeat. Those, a redirect and a refused login are errors; any other status is the caller's.
  absl::StatusOr<HttpReply> Send(const UfmRequest& request, Instant deadline);

  // "UFM at <url> <what>"
  absl::Status Problem(absl::string_view what) const;
  // That it answered `request` in this way.
  absl::Status Unexpected(const UfmRequest& request, absl::string_view answer,
                          absl::string_view remedy) const;

 private:
  UfmSession(const UfmOptions& options, const Pems& pems, std::string authorization)
      : url_(options.url),
        base_(options.token_file.empty() ? "/ufmRest" : "/ufmRestV3"),
        authorization_(std::move(authorization)),
        http_({pems.ca, pems.certificate, pems.key}) {}

  const std::string url_;
  const std::string base_;
  const std::string authorization_;
  HttpClient http_;
};

}  // namespace gpupart
