#pragma once

#include <map>
#include <string>
#include <thread>

#include "gpupart/base/clock.h"
#include "gpupart/base/json.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/status.h"

namespace gpupart::dashboard {

// From 0 to 100, by GPU UUID in lower case.
using Percentages = std::map<std::string, int>;

// The URL of the query for utilisation, given the one of Prometheus itself.
absl::StatusOr<std::string> UtilisationQueryUrl(const std::string& prometheus_url);

// Reads Prometheus's answer to it. A sample without a UUID or a percentage is left out.
absl::StatusOr<Percentages> ParseUtilisation(const std::string& answer);

// Repeats that query on a thread of its own. After a failure it has the error and no figures.
class UtilisationWatch {
 public:
  explicit UtilisationWatch(std::string query_url);

  // As page/api.js describes it. Figures that have not changed since `since` are left out.
  Json Overview(Instant since) const;

 private:
  mutable Mutex mutex_;
  absl::StatusOr<Percentages> latest_ ABSL_GUARDED_BY(mutex_) = Percentages();
  Instant changed_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace gpupart::dashboard
