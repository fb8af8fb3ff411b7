#pragma once

#include <atomic>
#include <string>

#include "gpupart/kube/publisher.h"
#include "kubelet/health.grpc.pb.h"

namespace gpupart::kube {

// Tells the kubelet of each device's health, which it shows in the status of the pods.
class HealthService final : public v1alpha1::DRAResourceHealth::Service {
 public:
  // Both must outlive it.
  HealthService(const Publisher& publisher, const std::string& pool)
      : publisher_(publisher), pool_(pool) {}

  grpc::Status NodeWatchResources(
      grpc::ServerContext* context, const v1alpha1::NodeWatchResourcesRequest* request,
      grpc::ServerWriter<v1alpha1::NodeWatchResourcesResponse>* stream) override;

  // Ends every stream, which a server's shutdown would wait for.
  void Stop() { stopping_ = true; }

 private:
  const Publisher& publisher_;
  const std::string& pool_;
  std::atomic<bool> stopping_ = false;
};

}  // namespace gpupart::kube
