#pragma once

#include <absl/time/time.h>

#include <functional>
#include <set>
#include <string>

#include "gpupart/base/mutex.h"
#include "gpupart/client/endpoint.h"
#include "gpupart/kube/api_client.h"
#include "gpupart/kube/claim_files.h"
#include "gpupart/kube/publisher.h"
#include "kubelet/dra.grpc.pb.h"

namespace gpupart::kube {

namespace dra = ::k8s::io::kubelet::pkg::apis::dra::v1;

// Prepares a claim with the daemon's Allocate, and unprepares it with Release. Both can be
// repeated, so it keeps no state, and work that outlasts the kubelet's deadline is picked up by
// the next try.
class Plugin final : public dra::DRAPlugin::Service {
 public:
  // All of these must outlive it.
  Plugin(const ApiClient& api, const Endpoint& daemon, const std::string& node,
         const ClaimFiles& files, Publisher& publisher)
      : api_(api), daemon_(daemon), node_(node), files_(files), publisher_(publisher) {}

  grpc::Status NodePrepareResources(grpc::ServerContext* context,
                                    const dra::NodePrepareResourcesRequest* request,
                                    dra::NodePrepareResourcesResponse* response) override;
  grpc::Status NodeUnprepareResources(grpc::ServerContext* context,
                                      const dra::NodeUnprepareResourcesRequest* request,
                                      dra::NodeUnprepareResourcesResponse* response) override;

 private:
  // Runs `work` unless another call is at work on the claim. Returns the text for the kubelet,
  // which is empty on success.
  std::string Attempt(const dra::Claim& claim, const char* verb,
                      const std::function<absl::Status()>& work);
  absl::Status Prepare(const dra::Claim& asked, absl::Time deadline,
                       dra::NodePrepareResourceResponse& result) const;
  absl::Status Unprepare(const dra::Claim& claim, absl::Time deadline) const;

  const ApiClient& api_;
  const Endpoint& daemon_;
  const std::string& node_;
  const ClaimFiles& files_;
  Publisher& publisher_;

  Mutex mutex_;
  // An Allocate that overtook the Release of its claim would never be released.
  std::set<std::string> busy_uids_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart::kube
