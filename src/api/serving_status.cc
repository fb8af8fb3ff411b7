#include "serving_status.h"

#include <chrono>

#include "gpupart/base/status.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "host_service.h"

namespace gpupart {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// How soon a watcher's place is free again after its client has gone.
constexpr Milliseconds kStatusWatchPatience = std::chrono::seconds(2);

class ServingStatus final : public grpc::health::v1::Health::Service {
 public:
  explicit ServingStatus(Admission& admission) : admission_(admission) {}

  grpc::Status Check(grpc::ServerContext* /*context*/, const HealthCheckRequest* request,
                     HealthCheckResponse* response) override {
    *response = StatusOf(*request);
    if (response->status() != HealthCheckResponse::SERVICE_UNKNOWN) return grpc::Status::OK;
    return {grpc::NOT_FOUND, "there is no such service; name gpupart.v1.HostService, or none"};
  }

  grpc::Status Watch(grpc::ServerContext* context, const HealthCheckRequest* request,
                     grpc::ServerWriter<HealthCheckResponse>* stream) override {
    return ToWire(admission_.Occupy(Lane::kStatusWatch, [&] {
      const HealthCheckResponse first = StatusOf(*request);
      stream->Write(first);
      while (!admission_.AwaitClose(kStatusWatchPatience) && !context->IsCancelled()) continue;
      if (const HealthCheckResponse last = StatusOf(*request); last.status() != first.status())
        stream->Write(last);
      return ShuttingDown();
    }));
  }

 private:
  HealthCheckResponse StatusOf(const HealthCheckRequest& request) const {
    HealthCheckResponse response;
    if (!request.service().empty() && request.service() != "gpupart.v1.HostService") {
      response.set_status(HealthCheckResponse::SERVICE_UNKNOWN);
    } else {
      response.set_status(admission_.closed() ? HealthCheckResponse::NOT_SERVING
                                              : HealthCheckResponse::SERVING);
    }
    return response;
  }

  Admission& admission_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeServingStatus(Admission& admission) {
  return std::make_unique<ServingStatus>(admission);
}

}  // namespace gpupart
