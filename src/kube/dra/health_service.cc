#include "health_service.h"

#include <absl/time/clock.h>

namespace gpupart::kube {
namespace {

// The kubelet takes a report as unknown after 30 s.
constexpr absl::Duration kRepeatAfter = absl::Seconds(10);
constexpr absl::Duration kHealthPause = absl::Milliseconds(500);

v1alpha1::HealthStatus ForKubelet(v1::HealthState state) {
  if (state == v1::HEALTH_STATE_FAULTY) return v1alpha1::UNHEALTHY;
  return state == v1::HEALTH_STATE_HEALTHY || state == v1::HEALTH_STATE_WARNING ? v1alpha1::HEALTHY
                                                                                : v1alpha1::UNKNOWN;
}

}  // namespace

grpc::Status HealthService::NodeWatchResources(
    grpc::ServerContext* context, const v1alpha1::NodeWatchResourcesRequest* /*request*/,
    grpc::ServerWriter<v1alpha1::NodeWatchResourcesResponse>* stream) {
  DeviceHealths sent;
  for (absl::Time due = absl::Now(); !stopping_ && !context->IsCancelled();
       absl::SleepFor(kHealthPause)) {
    const std::shared_ptr<const DeviceHealths> now = publisher_.healths();
    if (*now == sent && absl::Now() < due) continue;
    v1alpha1::NodeWatchResourcesResponse response;
    for (const auto& [name, state] : *now) {
      v1alpha1::DeviceHealth& device = *response.add_devices();
      device.mutable_device()->set_pool_name(pool_);
      device.mutable_device()->set_device_name(name);
      device.set_health(ForKubelet(state));
      device.set_last_updated_time(absl::ToUnixSeconds(absl::Now()));
    }
    if (!stream->Write(response)) break;
    sent = *now;
    due = absl::Now() + kRepeatAfter;
  }
  return grpc::Status::OK;
}

}  // namespace gpupart::kube
