#pragma once

#include <absl/time/time.h>

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "gpupart/base/mutex.h"
#include "gpupart/client/connection.h"
#include "gpupart/client/endpoint.h"
#include "gpupart/kube/api_client.h"
#include "gpupart/kube/offer.h"
#include "gpupart/kube/pool.h"

namespace gpupart::kube {

// By the name of each device, whether or not it is published.
using DeviceHealths = std::map<std::string, v1::HealthState>;

// Keeps the node's ResourceSlices equal to what the daemon offers, and empty while the daemon does
// not answer. They stay when this object goes, for the next driver or the kubelet's wipe.
class Publisher {
 public:
  // Looks at the daemon once per `interval`, and every few times at a slice too. `most_slices` is
  // for OfferOf.
  Publisher(const ApiClient& api, Endpoint daemon, std::string node, absl::Duration interval,
            uint32_t most_slices);
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;
  ~Publisher();

  // Looks at both at once, and waits for that until `deadline`.
  void Refresh(absl::Time deadline = absl::InfinitePast());

  // The scheduler gave this GPU to a claim that could not have it. If another claim has it, the
  // scheduler does not know, and would go on giving it out; so it is withdrawn until it is free.
  void NoteContested(const std::string& gpu_address);

  // As of the last look at the daemon.
  std::shared_ptr<const DeviceHealths> healths() const { return healths_.Get(); }

 private:
  // What was last made of the daemon's answers. Making it is most of the cost of a look.
  struct Packed {
    std::optional<std::string> answers;
    Features features;
    std::vector<nlohmann::json> contents;
  };

  void Run();
  absl::StatusOr<HostState> AskDaemon(Connection& daemon, bool with_menus);
  void KeepMenus(v1::GetTopologyResponse& topology);
  void NoteHealth(const Offer& offer, const v1::Host& host);
  absl::Status Look(Connection& daemon, absl::Status& daemon_answer);

  const Endpoint daemon_;
  const absl::Duration interval_;
  const uint32_t most_slices_;
  // Only the thread uses these three.
  Pool pool_;
  Packed packed_;
  std::map<std::string, v1::SliceMenu> menus_;
  Published<DeviceHealths> healths_;

  Mutex mutex_;
  std::condition_variable changed_;
  uint64_t refreshes_asked_ ABSL_GUARDED_BY(mutex_) = 1;
  uint64_t refreshes_done_ ABSL_GUARDED_BY(mutex_) = 0;
  std::set<std::string> contested_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace gpupart::kube
