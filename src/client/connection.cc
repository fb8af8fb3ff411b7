#include "gpupart/client/connection.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <chrono>
#include <cstdlib>
#include <optional>

#include "google/rpc/error_details.pb.h"
#include "google/rpc/status.pb.h"
#include "gpupart/base/mutex.h"
#include "gpupart/client/errors.h"
#include "gpupart/v1/host_service.grpc.pb.h"

namespace gpupart {
namespace {

using google::protobuf::Message;

constexpr auto kTick = std::chrono::milliseconds(200);
constexpr int kMaxResponseBytes = 64 << 20;
// A gRPC server drops a client that pings more often than every five minutes.
constexpr int kKeepaliveMilliseconds = 6 * 60 * 1000;
// So that a channel that is kept notices soon when its daemon is back.
constexpr int kMaxBackoffMilliseconds = 5000;

// gRPC tells why a TLS handshake failed only in its log, so the log is kept for the error message.
struct GrpcLog {
  Mutex mutex;
  std::string first_line ABSL_GUARDED_BY(mutex);
};
// Never destroyed, since gRPC's threads may log while the program exits.
GrpcLog& grpc_log = *new GrpcLog;

void RecordLine(gpr_log_func_args* entry) {
  const MutexLock lock(grpc_log.mutex);
  if (grpc_log.first_line.empty()) grpc_log.first_line = entry->message;
}

std::string TakeFirstLine() {
  const MutexLock lock(grpc_log.mutex);
  return std::exchange(grpc_log.first_line, "");
}

// gRPC reads its target as a URI.
std::string PercentEncode(absl::string_view path) {
  std::string encoded;
  for (const char letter : path) {
    if (absl::ascii_isalnum(letter) || letter == '/') {
      encoded += letter;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<unsigned char>(letter));
    }
  }
  return encoded;
}

// Each RPC has a request message of its own, named after it.
std::string MethodPath(const Message& request) {
  return absl::StrCat("/", v1::HostService::service_full_name(), "/",
                      absl::StripSuffix(request.GetDescriptor()->name(), "Request"));
}

std::optional<google::rpc::ErrorInfo> DaemonsErrorInfo(const grpc::Status& status) {
  google::rpc::Status envelope;
  if (!envelope.ParseFromString(status.error_details())) return std::nullopt;
  for (const google::protobuf::Any& detail : envelope.details()) {
    google::rpc::ErrorInfo info;
    if (detail.UnpackTo(&info) && info.domain() == "gpupart") return info;
  }
  return std::nullopt;
}

void SetDeadline(grpc::ClientContext& context, absl::Time deadline) {
  if (deadline != absl::InfiniteFuture()) context.set_deadline(absl::ToChronoTime(deadline));
}

}  // namespace

std::shared_ptr<grpc::Channel> OpenChannel(const Endpoint& endpoint) {
  if (std::getenv("GRPC_VERBOSITY") == nullptr) gpr_set_log_function(RecordLine);
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // A shared pool would hand a new channel the back-off of the one that failed.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kMaxBackoffMilliseconds);
  arguments.SetMaxReceiveMessageSize(kMaxResponseBytes);
  if (!endpoint.is_tcp()) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
    return grpc::CreateCustomChannel("unix:" + PercentEncode(endpoint.socket_path),
                                     grpc::InsecureChannelCredentials(), arguments);
  }
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!endpoint.tls.server_name.empty())
    arguments.SetSslTargetNameOverride(endpoint.tls.server_name);
  return grpc::CreateCustomChannel(
      "dns:///" + endpoint.host_and_port,
      grpc::SslCredentials({.pem_root_certs = endpoint.tls.ca,
                            .pem_private_key = endpoint.tls.key,
                            .pem_cert_chain = endpoint.tls.certificate}),
      arguments);
}

const std::shared_ptr<grpc::Channel>& Connection::channel() {
  if (channel_ == nullptr) channel_ = OpenChannel(endpoint_);
  return channel_;
}

absl::Status Connection::CallInto(const Message& request, Message& response, absl::Time deadline,
                                  const std::function<void()>& while_waiting) {
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  SetDeadline(context, deadline);
  grpc::TemplatedGenericStub<Message, Message> stub(channel());
  const std::string method = MethodPath(request);
  const auto call = stub.PrepareUnaryCall(&context, method, request, &queue);
  grpc::Status status;
  call->StartCall();
  call->Finish(&response, &status, &status);

  void* tag = nullptr;
  bool ok = false;
  while (queue.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + kTick) ==
         grpc::CompletionQueue::TIMEOUT) {
    while_waiting();
  }
  return Interpret(status);
}

absl::Status Connection::WatchEvents(const v1::WatchEventsRequest& request, absl::Time deadline,
                                     const EventHandler& on_event) {
  grpc::ClientContext context;
  SetDeadline(context, deadline);
  const auto stub = v1::HostService::NewStub(channel());
  const auto stream = stub->WatchEvents(&context, request);
  absl::Status handled;
  v1::WatchEventsResponse response;
  while (handled.ok() && stream->Read(&response)) handled = on_event(response);
  if (!handled.ok()) context.TryCancel();
  const grpc::Status status = stream->Finish();
  return handled.ok() ? Interpret(status) : handled;
}

absl::Status Connection::Interpret(const grpc::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  if (const auto info = DaemonsErrorInfo(status)) {
    return WithDetails(NamedError(code, info->reason(), status.error_message()),
                       {info->metadata().begin(), info->metadata().end()});
  }

  channel_.reset();
  const std::string address = endpoint_.ToString();
  if (code == absl::StatusCode::kDeadlineExceeded) {
    return TimedOutError(absl::StrCat("gpupartd at ", address, " did not answer in time"));
  }
  if (code == absl::StatusCode::kUnimplemented) {
    return Error(Reason::kUnsupported, "the server at ", address,
                 " does not know this call; it is an older gpupartd, or another program");
  }
  if (!endpoint_.is_tcp()) RETURN_IF_ERROR(DiagnoseSocket(endpoint_.socket_path));
  const std::string logged = TakeFirstLine();
  return UnreachableError(absl::StrCat(
      "no answer from ", address, " (", logged.empty() ? status.error_message() : logged, ")",
      endpoint_.is_tcp() ? "; check that gpupartd listens there, that its certificate matches --ca "
                           "and the host or --server-name, and that it trusts --cert"
                         : ""));
}

}  // namespace gpupart
