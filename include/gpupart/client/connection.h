#pragma once

#include <absl/time/time.h>

#include <functional>
#include <memory>

#include "gpupart/base/fields.h"
#include "gpupart/base/status.h"
#include "gpupart/client/endpoint.h"
#include "gpupart/v1/host_service.pb.h"

namespace grpc {
class Channel;
class Status;
}  // namespace grpc

namespace gpupart {

// Pairs each request with its response. These are never defined or called.
#define GPUPART_RPC(name) v1::name##Response Answer(const v1::name##Request&);
namespace rpc {
GPUPART_EACH(GPUPART_RPC, GetHost, CheckHost, GetTopology, ListPartitions, Allocate, Release,
             GetAllocation, ListAllocations, RenderGuest, AttachDomain, DetachDomain, CheckDomain)
GPUPART_EACH(GPUPART_RPC, ExportAllocation, ImportAllocation, ActivatePartition,
             DeactivatePartition, Adopt, Repair, Cordon, Uncordon, ResetDevice, ReportHealth,
             TrackContainer, GetDiagnostics)
GPUPART_EACH(GPUPART_RPC, AcceptBaseline, GetReceipt, GetDeviceHistory, ListUsage, UpdateAllocation,
             Resize, DrainHost, ReloadConfig)
}  // namespace rpc
template <typename Request>
using ResponseTo = decltype(rpc::Answer(Request()));

// A request about one allocation.
template <typename Request>
Request About(const std::string& allocation_id) {
  Request request;
  request.set_allocation_id(allocation_id);
  return request;
}

// A channel that connects on first use.
std::shared_ptr<grpc::Channel> OpenChannel(const Endpoint& endpoint);

// The calls of HostService on one daemon. It connects on first use, and again after a failure.
//
// An error from the daemon keeps its code, reason and message. Without an answer the error is an
// UnreachableError or a TimedOutError, or says that the socket is not permitted.
class Connection {
 public:
  explicit Connection(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  const Endpoint& endpoint() const { return endpoint_; }

  // Makes the call that takes `request`, and runs `while_waiting` a few times a second.
  template <typename Request>
  absl::StatusOr<ResponseTo<Request>> Call(
      const Request& request, absl::Time deadline,
      const std::function<void()>& while_waiting = [] {}) {
    ResponseTo<Request> response;
    RETURN_IF_ERROR(CallInto(request, response, deadline, while_waiting));
    return response;
  }

  // Passes on each event until the stream ends or `on_event` returns an error.
  using EventHandler = std::function<absl::Status(const v1::WatchEventsResponse&)>;
  absl::Status WatchEvents(const v1::WatchEventsRequest& request, absl::Time deadline,
                           const EventHandler& on_event);

 private:
  const std::shared_ptr<grpc::Channel>& channel();
  absl::Status CallInto(const google::protobuf::Message& request,
                        google::protobuf::Message& response, absl::Time deadline,
                        const std::function<void()>& while_waiting);
  absl::Status Interpret(const grpc::Status& status);

  Endpoint endpoint_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace gpupart
