#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/v1/host_service.pb.h"

namespace grpc {
class Channel;
}

namespace gpupart::testing {

struct ClientTls {
  std::string ca_pem;
  std::string certificate_pem;
  std::string key_pem;
};

// Calls a daemon. Requests are in protobuf text form. An error has the reason that came on the
// wire; one that came with none is kUnknown. Each call connects afresh, so restarts need no care.
class Client {
 public:
  explicit Client(std::string address, std::optional<ClientTls> tls = std::nullopt)
      : address_(std::move(address)), tls_(std::move(tls)) {}

  // A copy whose calls give up after `limit`.
  Client WithDeadline(std::chrono::milliseconds limit) const;

  // A copy whose calls share one connection, which is quicker but can fail after a restart.
  Client Connected() const;

  // Any unary method of HostService. `Response` follows from the method's name.
  absl::Status Call(const std::string& method, const std::string& request,
                    google::protobuf::Message* response = nullptr) const;
  template <typename Response>
  absl::StatusOr<Response> Ask(const std::string& request = "") const {
    const std::string& name = Response::descriptor()->name();
    Response response;
    RETURN_IF_ERROR(Call(name.substr(0, name.rfind("Response")), request, &response));
    return response;
  }

  // `rest` is the remainder of the request, such as "gpus {count: 2}".
  absl::StatusOr<v1::Allocation> Allocate(const std::string& id, const std::string& rest) const;
  absl::StatusOr<v1::Allocation> Allocate(const std::string& id, int gpus) const;
  absl::StatusOr<v1::ReleaseResponse> Release(const std::string& id,
                                              const std::string& rest = "") const;
  absl::StatusOr<v1::Allocation> Get(const std::string& id) const;

  // These throw if the call fails.
  v1::Host Host() const;
  v1::Device Device(const std::string& address) const;
  v1::Check Check(const std::string& name) const;
  std::vector<v1::Allocation> List() const;
  std::vector<v1::Event> Events() const;
  int CountEvents(const std::string& type) const;

  // Passes each message to `receive` until that returns false or the stream ends.
  absl::Status Watch(const std::string& request,
                     const std::function<bool(const v1::WatchEventsResponse&)>& receive) const;

 private:
  std::shared_ptr<grpc::Channel> Connect() const;

  std::string address_;
  std::optional<ClientTls> tls_;
  std::shared_ptr<grpc::Channel> kept_;
  std::chrono::milliseconds limit_ = std::chrono::minutes(3);
};

std::vector<PciAddress> GpusOf(const v1::Allocation& allocation);

// The reasons of its conditions, separated by spaces.
std::string ConditionsOf(const v1::Allocation& allocation);

}  // namespace gpupart::testing
