#include "support/client.h"

#include <absl/strings/str_join.h>
#include <google/protobuf/text_format.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/client_unary_call.h>

#include <stdexcept>

#include "google/rpc/error_details.pb.h"
#include "google/rpc/status.pb.h"
#include "gpupart/v1/host_service.grpc.pb.h"
#include "support/boards.h"

namespace gpupart::testing {
namespace {

using google::protobuf::Message;

std::unique_ptr<Message> Parse(const std::string& type, const std::string& text) {
  const auto* descriptor =
      google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName("gpupart.v1." +
                                                                                type);
  if (descriptor == nullptr) throw std::logic_error("no message " + type);
  std::unique_ptr<Message> message(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(descriptor)->New());
  if (!google::protobuf::TextFormat::ParseFromString(text, message.get())) {
    throw std::logic_error("bad request: " + text);
  }
  return message;
}

absl::Status FromWire(const grpc::Status& status) {
  if (status.ok()) return absl::OkStatus();
  google::rpc::Status details;
  google::rpc::ErrorInfo info;
  if (details.ParseFromString(status.error_details()) && details.details_size() == 1 &&
      details.details(0).UnpackTo(&info) && info.domain() == "gpupart") {
    for (const Reason reason : AllReasons()) {
      absl::Status error = MakeError(reason, status.error_message());
      if (ReasonName(reason) == info.reason() && error.raw_code() == status.error_code())
        return WithDetails(error, {info.metadata().begin(), info.metadata().end()});
    }
  }
  return absl::UnknownError(
      absl::StrCat("gRPC code ", status.error_code(), ": ", status.error_message()));
}

std::string IdField(const std::string& id) { return "allocation_id: '" + id + "' "; }

}  // namespace

Client Client::WithDeadline(std::chrono::milliseconds limit) const {
  Client copy = *this;
  copy.limit_ = limit;
  return copy;
}

Client Client::Connected() const {
  Client copy = *this;
  copy.kept_ = Connect();
  return copy;
}

std::shared_ptr<grpc::Channel> Client::Connect() const {
  if (kept_) return kept_;
  // Keeps gRPC from starting and stopping its threads around every call.
  [[maybe_unused]] static const bool kStarted = (grpc_init(), true);
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(
      address_,
      tls_ ? grpc::SslCredentials({tls_->ca_pem, tls_->key_pem, tls_->certificate_pem})
           : grpc::InsecureChannelCredentials(),
      arguments);
}

absl::Status Client::Call(const std::string& method, const std::string& request,
                          Message* response) const {
  const std::unique_ptr<Message> unused = Parse(method + "Response", "");
  const std::string path = "/gpupart.v1.HostService/" + method;
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + limit_);
  return FromWire(grpc::internal::BlockingUnaryCall(
      Connect().get(), {path.c_str(), grpc::internal::RpcMethod::NORMAL_RPC}, &context,
      *Parse(method + "Request", request), response != nullptr ? response : unused.get()));
}

absl::StatusOr<v1::Allocation> Client::Allocate(const std::string& id,
                                                const std::string& rest) const {
  ASSIGN_OR_RETURN(const auto response, Ask<v1::AllocateResponse>(IdField(id) + rest));
  return response.allocation();
}

absl::StatusOr<v1::Allocation> Client::Allocate(const std::string& id, int gpus) const {
  return Allocate(id, absl::StrCat("gpus {count: ", gpus, "}"));
}

absl::StatusOr<v1::ReleaseResponse> Client::Release(const std::string& id,
                                                    const std::string& rest) const {
  return Ask<v1::ReleaseResponse>(IdField(id) + rest);
}

absl::StatusOr<v1::Allocation> Client::Get(const std::string& id) const {
  ASSIGN_OR_RETURN(const auto response, Ask<v1::GetAllocationResponse>(IdField(id)));
  return response.allocation();
}

v1::Host Client::Host() const { return Ask<v1::GetHostResponse>().value().host(); }

v1::Device Client::Device(const std::string& address) const {
  const auto topology = Ask<v1::GetTopologyResponse>().value();
  for (const v1::Device& device : topology.devices()) {
    if (device.address() == Pci(address).ToString()) return device;
  }
  throw std::runtime_error("no device " + address);
}

v1::Check Client::Check(const std::string& name) const {
  const auto response = Ask<v1::CheckHostResponse>().value();
  for (const v1::Check& check : response.checks()) {
    if (check.name() == name) return check;
  }
  throw std::runtime_error("no check " + name);
}

std::vector<v1::Allocation> Client::List() const {
  const auto response = Ask<v1::ListAllocationsResponse>().value();
  return {response.allocations().begin(), response.allocations().end()};
}

std::vector<v1::Event> Client::Events() const {
  std::vector<v1::Event> events;
  const absl::Status status =
      Watch("after_sequence: 0 stop_at_end: true", [&](const auto& message) {
        events.push_back(message.event());
        return true;
      });
  if (!status.ok()) throw std::runtime_error(status.ToString());
  return events;
}

int Client::CountEvents(const std::string& type) const {
  int count = 0;
  for (const v1::Event& event : Events()) count += event.type() == type ? 1 : 0;
  return count;
}

absl::Status Client::Watch(
    const std::string& request,
    const std::function<bool(const v1::WatchEventsResponse&)>& receive) const {
  v1::WatchEventsRequest parsed;
  parsed.CopyFrom(*Parse("WatchEventsRequest", request));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + limit_);
  const auto stub = v1::HostService::NewStub(Connect());
  const auto stream = stub->WatchEvents(&context, parsed);
  v1::WatchEventsResponse message;
  bool wanted = true;
  while (stream->Read(&message)) {
    wanted = wanted && receive(message);
    if (!wanted) context.TryCancel();
  }
  const grpc::Status status = stream->Finish();
  return wanted ? FromWire(status) : absl::OkStatus();
}

std::vector<PciAddress> GpusOf(const v1::Allocation& allocation) {
  std::vector<PciAddress> gpus;
  for (const v1::Device& device : allocation.devices()) {
    if (device.kind() == v1::DEVICE_KIND_GPU) gpus.push_back(Pci(device.address()));
  }
  return gpus;
}

std::string ConditionsOf(const v1::Allocation& allocation) {
  return absl::StrJoin(allocation.conditions(), " ", [](std::string* out, const auto& condition) {
    out->append(condition.reason());
  });
}

}  // namespace gpupart::testing
