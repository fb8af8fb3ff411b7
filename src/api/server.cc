#include "gpupart/api/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>

#include <chrono>

#include "admission.h"
#include "gpupart/base/status.h"
#include "gpupart/base/unique_fd.h"
#include "grpc/health/v1/health.pb.h"
#include "host_service.h"
#include "metrics/exposition.h"
#include "metrics/gauges.h"
#include "metrics/latencies.h"
#include "unix_listener.h"

namespace gpupart {
namespace {

constexpr char kServiceName[] = "gpupart.v1.HostService";
constexpr Milliseconds kLastRepliesPatience(200);

std::shared_ptr<grpc::ServerCredentials> MutualTls(const TlsOptions& tls) {
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.client_ca_pem;
  options.pem_key_cert_pairs.push_back({tls.key_pem, tls.certificate_pem});
  return grpc::SslServerCredentials(options);
}

}  // namespace

// In order of construction; the listeners go first and the options last.
struct ApiServer::Parts {
  explicit Parts(ServerOptions the_options)
      : options(std::move(the_options)), admission(options.tls) {}

  const ServerOptions options;
  Admission admission;
  std::unique_ptr<grpc::Service> service;
  std::shared_ptr<prometheus::Collectable> latencies;
  std::shared_ptr<prometheus::Collectable> gauges;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<prometheus::Exposer> exposer;
  std::vector<std::unique_ptr<UnixListener>> listeners;
};

ApiServer::ApiServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

ApiServer::~ApiServer() {
  parts_->listeners.clear();
  parts_->server->Shutdown(std::chrono::system_clock::now() + kLastRepliesPatience);
}

absl::StatusOr<std::unique_ptr<ApiServer>> ApiServer::Start(const Services& services,
                                                            const ServerOptions& options) {
  auto parts = std::make_unique<Parts>(options);
  parts->service = MakeHostService(services, parts->admission, parts->options);

  // Reflection can describe the built-in health service only if its messages are linked in.
  grpc::health::v1::HealthCheckRequest::descriptor();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.RegisterService(parts->service.get());
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  // Otherwise a second daemon would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  for (const std::string& address : options.tcp_addresses) {
    builder.AddListeningPort(address, MutualTls(options.tls.value()));
  }
  if (!options.http_address.empty()) {
    parts->latencies = std::make_shared<Latencies>(services.steps, builder);
    parts->gauges = MakeGauges(services.observer, services.reconciler, parts->options);
  }
  parts->server = builder.BuildAndStart();
  if (!parts->server) {
    return Error(Reason::kBadConfiguration,
                 "cannot listen on TCP; check that the address is this host's and free, and that "
                 "tls.certificate and tls.key belong together");
  }
  parts->server->GetHealthCheckService()->SetServingStatus(kServiceName, true);

  std::unique_ptr<ApiServer> api(new ApiServer(std::move(parts)));
  Parts& running = *api->parts_;
  if (!options.http_address.empty()) {
    ASSIGN_OR_RETURN(running.exposer,
                     Expose(options.http_address, {running.gauges, running.latencies}));
  }
  for (const std::string& path : options.unix_paths) {
    ASSIGN_OR_RETURN(running.listeners.emplace_back(),
                     UnixListener::Start(
                         path, options.socket_group, [&](UniqueFd connection, std::string caller) {
                           running.admission.NoteConnection(connection.get(), std::move(caller));
                           grpc::AddInsecureChannelFromFd(running.server.get(),
                                                          connection.release());
                         }));
  }
  return api;
}

void ApiServer::Drain(Instant deadline) {
  parts_->server->GetHealthCheckService()->Shutdown();
  parts_->listeners.clear();
  parts_->admission.Close(deadline);
}

}  // namespace gpupart
