#include "gpupart/api/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>

#include <chrono>

#include "admission.h"
#include "gpupart/base/status.h"
#include "gpupart/base/unique_fd.h"
#include "host_service.h"
#include "metrics/metrics.h"
#include "mutual_tls.h"
#include "serving_status.h"
#include "unix_listener.h"

namespace gpupart {
namespace {

constexpr Milliseconds kLastRepliesPatience(200);

struct Running final : ApiServer {
  Running(ServerOptions given, const Published<LiveOptions>& live)
      : options(std::move(given)), admission(live) {}

  ~Running() override {
    listeners.clear();
    if (server) server->Shutdown(std::chrono::system_clock::now() + kLastRepliesPatience);
  }

  void Drain(Instant deadline) override {
    listeners.clear();
    admission.Close(deadline);
  }

  // In order of construction; the listeners go first and the options last.
  const ServerOptions options;
  Admission admission;
  std::unique_ptr<grpc::Service> service;
  const std::unique_ptr<grpc::Service> serving_status = MakeServingStatus(admission);
  std::shared_ptr<prometheus::Collectable> latencies;
  std::shared_ptr<prometheus::Collectable> gauges;
  std::vector<std::shared_ptr<grpc::ServerCredentials>> credentials;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<prometheus::Exposer> exposer;
  std::vector<std::unique_ptr<UnixListener>> listeners;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ApiServer>> ApiServer::Start(const Services& services,
                                                            const ServerOptions& options,
                                                            const Reloading& reloading) {
  auto api = std::make_unique<Running>(options, reloading.live);
  api->service = MakeHostService(services, api->admission, api->options, reloading);

  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.RegisterService(api->service.get());
  builder.RegisterService(api->serving_status.get());
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  // Otherwise a second daemon would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  for (const std::string& address : options.tcp_addresses) {
    builder.AddListeningPort(address, api->credentials.emplace_back(MutualTls(reloading.live)));
  }
  if (!options.http_address.empty()) {
    api->latencies = MakeLatencies(services.steps, builder);
    api->gauges = MakeGauges(services.observer, services.reconciler, api->options, reloading.live);
  }
  api->server = builder.BuildAndStart();
  if (!api->server) {
    return Error(Reason::kBadConfiguration,
                 "cannot listen on TCP; check that the address is this host's and free, and that "
                 "tls.certificate and tls.key belong together");
  }

  if (!options.http_address.empty()) {
    ASSIGN_OR_RETURN(api->exposer, Expose(options.http_address, {api->gauges, api->latencies}));
  }
  const auto serve = [running = api.get()](UniqueFd connection, std::string caller) {
    running->admission.NoteConnection(connection.get(), std::move(caller));
    grpc::AddInsecureChannelFromFd(running->server.get(), connection.release());
  };
  for (const std::string& path : options.unix_paths) {
    ASSIGN_OR_RETURN(api->listeners.emplace_back(),
                     UnixListener::Start(path, options.socket_group, serve));
  }
  return api;
}

}  // namespace gpupart
