#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/status.h"
#include "gpupart/kube/api_client.h"
#include "gpupart/kube/offer.h"

namespace gpupart::kube {

// A node's ResourceSlices in the API server. The driver may not delete one, so a slice that is no
// longer needed is left empty. For one thread. A malformed answer throws nlohmann::json::exception.
class Pool {
 public:
  Pool(const ApiClient& api, std::string node) : api_(api), node_(std::move(node)), slices_(1) {}

  // Found by dry runs, and again now and then, since a cluster can be upgraded under the driver.
  absl::StatusOr<Features> FindFeatures(absl::Time deadline);

  // The next Publish first reads one slice, or all, since someone else may have changed them.
  void DoubtOne();
  void DoubtAll();

  // Makes the slices hold what PackOffer gave. Calls nobody if they are known to.
  absl::Status Publish(const std::vector<nlohmann::json>& contents, absl::Time deadline);

 private:
  struct Slice {
    bool doubted = true;
    // The server's object, and the content that it stands for. Null if there is none.
    nlohmann::json stored;
    nlohmann::json content;
  };

  std::string NameOf(size_t index) const;
  nlohmann::json ObjectWith(nlohmann::json metadata, const nlohmann::json& content) const;
  // What the server would keep of the content; null if it would refuse it.
  absl::StatusOr<nlohmann::json> Try(const nlohmann::json& content, absl::Time deadline) const;
  absl::Status Read(size_t index, absl::Time deadline);
  absl::Status Write(size_t index, const nlohmann::json& content, absl::Time deadline);

  const ApiClient& api_;
  const std::string node_;
  std::optional<Features> features_;
  absl::Time features_expire_;
  std::vector<Slice> slices_;
  size_t next_doubted_ = 0;
  // It must not fall when the slices are wiped.
  int64_t generation_ = 0;
};

}  // namespace gpupart::kube
