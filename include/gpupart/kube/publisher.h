#pragma once

#include <absl/time/time.h>

#include <condition_variable>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <thread>

#include "gpupart/base/mutex.h"
#include "gpupart/client/connection.h"
#include "gpupart/client/endpoint.h"
#include "gpupart/kube/api_client.h"

namespace gpupart::kube {

// Keeps the node's ResourceSlice equal to what the daemon offers, and empty while the daemon does
// not answer. The slice stays when this object goes, for the next driver or the kubelet's wipe.
class Publisher {
 public:
  // Looks at the daemon once per `interval`, and every few times at the slice too.
  Publisher(const ApiClient& api, Endpoint daemon, std::string node, absl::Duration interval);
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;
  ~Publisher();

  // Looks at both at once, and waits for that until `deadline`.
  void Refresh(absl::Time deadline = absl::InfinitePast());

  // The scheduler gave this GPU to a claim that could not have it. If another claim has it, the
  // scheduler does not know, and would go on giving it out; so it is withdrawn until it is free.
  void NoteContested(const std::string& gpu_address);

 private:
  void Run();
  absl::StatusOr<nlohmann::json> AskDaemon(Connection& daemon);
  absl::Status Publish(const nlohmann::json& devices);

  const ApiClient& api_;
  const Endpoint daemon_;
  const std::string node_;
  const absl::Duration interval_;
  // The pool's, which must not fall when the slice is wiped.
  int64_t generation_ = 0;

  Mutex mutex_;
  std::condition_variable changed_;
  uint64_t refreshes_asked_ ABSL_GUARDED_BY(mutex_) = 1;
  uint64_t refreshes_done_ ABSL_GUARDED_BY(mutex_) = 0;
  std::set<std::string> contested_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace gpupart::kube
