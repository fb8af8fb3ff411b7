#pragma once

#include <absl/time/time.h>

#include <functional>
#include <memory>

#include "gpupart/base/status.h"
#include "gpupart/client/endpoint.h"
#include "gpupart/v1/host_service.pb.h"

namespace grpc {
class Channel;
class Status;
}  // namespace grpc

namespace gpupart {

// A channel that connects on first use.
std::shared_ptr<grpc::Channel> OpenChannel(const Endpoint& endpoint);

// The calls of HostService on one daemon. It connects on first use, and again after a failure.
//
// An error from the daemon keeps its code, reason and message. Without an answer the error is an
// UnreachableError or a TimedOutError, or says that the socket is not permitted.
class Connection {
 public:
  explicit Connection(Endpoint endpoint);

  const Endpoint& endpoint() const { return endpoint_; }

  // Makes the call that takes `request`, and runs `while_waiting` a few times a second.
  absl::Status Call(const google::protobuf::Message& request, google::protobuf::Message& response,
                    absl::Time deadline, const std::function<void()>& while_waiting);

  // Passes on each event until the stream ends or `on_event` returns an error.
  using EventHandler = std::function<absl::Status(const v1::WatchEventsResponse&)>;
  absl::Status WatchEvents(const v1::WatchEventsRequest& request, absl::Time deadline,
                           const EventHandler& on_event);

 private:
  const std::shared_ptr<grpc::Channel>& channel();
  absl::Status Interpret(const grpc::Status& status);

  Endpoint endpoint_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace gpupart
