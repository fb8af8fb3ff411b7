#include "caller.h"

#include <grpcpp/grpcpp.h>

#include <stdexcept>
#include <thread>

#include "gpupart/base/clock.h"
#include "gpupart/v1/host_service.grpc.pb.h"
#include "grpc/health/v1/health.grpc.pb.h"

namespace gpupart::bench {
namespace {

using Stub = v1::HostService::Stub;

void Must(const grpc::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.error_message());
}

template <typename Request, typename Response>
Response Call(Stub& stub,
              grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
              const Request& request) {
  grpc::ClientContext context;
  Response response;
  Must((stub.*method)(&context, request, &response));
  return response;
}

int64_t MonthAgo() {
  return (UnixMilliseconds() - Milliseconds(std::chrono::days(30)).count()) / 1000;
}

v1::AllocateRequest RequestFor(const std::string& id, uint32_t gpus) {
  v1::AllocateRequest request;
  request.set_allocation_id(id);
  request.set_tenant("bench");
  request.mutable_gpus()->set_count(gpus);
  return request;
}

}  // namespace

struct Caller::Parts {
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<Stub> stub;
  std::unique_ptr<grpc::health::v1::Health::Stub> echo;
};

Caller::Caller(const std::string& address) : parts_(std::make_unique<Parts>()) {
  const Instant deadline = Clock::now() + std::chrono::minutes(2);
  while (Clock::now() < deadline) {
    // A channel that has failed would wait a second before it tried again.
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    parts_->channel =
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
    parts_->stub = v1::HostService::NewStub(parts_->channel);
    grpc::ClientContext context;
    v1::GetHostResponse response;
    if (parts_->stub->GetHost(&context, {}, &response).ok() && response.host().ready() &&
        response.host().fabric().module_map_complete() &&
        response.host().fabric().state() != v1::FABRIC_STATE_UNAVAILABLE) {
      parts_->echo = grpc::health::v1::Health::NewStub(parts_->channel);
      return;
    }
    std::this_thread::sleep_for(Milliseconds(2));
  }
  throw std::runtime_error("the daemon at " + address + " did not become ready");
}

Caller::~Caller() = default;

void Caller::Echo() const {
  grpc::ClientContext context;
  grpc::health::v1::HealthCheckResponse response;
  Must(parts_->echo->Check(&context, {}, &response));
}

void Caller::GetHost() const { Call(*parts_->stub, &Stub::GetHost, {}); }

void Caller::Plan(uint32_t gpus) const {
  v1::AllocateRequest request = RequestFor("plan", gpus);
  request.set_validate_only(true);
  Call(*parts_->stub, &Stub::Allocate, request);
}

void Caller::Allocate(const std::string& id, uint32_t gpus) const {
  Call(*parts_->stub, &Stub::Allocate, RequestFor(id, gpus));
}

void Caller::AllocateMig(const std::string& id, const std::string& profile) const {
  v1::AllocateRequest request = RequestFor(id, 1);
  request.mutable_mig()->set_profile(profile);
  request.mutable_ttl()->set_seconds(std::chrono::seconds(std::chrono::hours(1)).count());
  Call(*parts_->stub, &Stub::Allocate, request);
}

void Caller::Watch(const std::function<void()>& watching,
                   const std::function<bool(const std::string&)>& take) const {
  grpc::ClientContext context;
  const auto stream = parts_->stub->WatchEvents(&context, {});
  stream->WaitForInitialMetadata();
  watching();
  for (v1::WatchEventsResponse message; stream->Read(&message);) {
    if (!take(message.event().type())) return context.TryCancel();
  }
  throw std::runtime_error("the stream of events ended");
}

void Caller::Release(const std::string& id) const {
  v1::ReleaseRequest request;
  request.set_allocation_id(id);
  const v1::ReleaseResponse response = Call(*parts_->stub, &Stub::Release, request);
  for (const v1::Device& device : response.quarantined_devices()) {
    throw std::runtime_error(device.address() + " is " + device.state_detail());
  }
}

int Caller::ReadHistory(const std::string& device) const {
  v1::GetDeviceHistoryRequest request;
  request.set_device(device);
  request.mutable_start_time()->set_seconds(MonthAgo());
  return Call(*parts_->stub, &Stub::GetDeviceHistory, request).events_size();
}

int Caller::ReadUsage(const std::string& tenant) const {
  v1::ListUsageRequest request;
  request.set_tenant(tenant);
  request.mutable_start_time()->set_seconds(MonthAgo());
  return Call(*parts_->stub, &Stub::ListUsage, request).records_size();
}

void Caller::Cool() const {
  const v1::GetTopologyResponse topology = Call(*parts_->stub, &Stub::GetTopology, {});
  for (const v1::Device& device : topology.devices()) {
    if (!device.warm() || device.kind() != v1::DEVICE_KIND_GPU) continue;
    v1::ResetDeviceRequest request;
    request.set_address(device.address());
    Call(*parts_->stub, &Stub::ResetDevice, request);
  }
}

void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

}  // namespace gpupart::bench
