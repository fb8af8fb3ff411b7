#include "gpupart/kube/driver.h"

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <memory>

#include "gpupart/base/files.h"
#include "gpupart/base/install_paths.h"
#include "gpupart/base/log.h"
#include "gpupart/base/signals.h"
#include "gpupart/base/text.h"
#include "gpupart/kube/names.h"
#include "health_service.h"
#include "kubelet/registration.grpc.pb.h"
#include "plugin.h"

namespace gpupart::kube {
namespace {

constexpr auto kDrainLimit = std::chrono::seconds(5);

class Registration final : public pluginregistration::Registration::Service {
 public:
  Registration(std::string endpoint, Publisher& publisher)
      : endpoint_(std::move(endpoint)), publisher_(publisher) {}

  grpc::Status GetInfo(grpc::ServerContext* /*context*/,
                       const pluginregistration::InfoRequest* /*request*/,
                       pluginregistration::PluginInfo* info) override {
    info->set_type("DRAPlugin");
    info->set_name(kDriverName);
    info->set_endpoint(endpoint_);
    info->add_supported_versions("v1.DRAPlugin");
    info->add_supported_versions("v1alpha1.DRAResourceHealth");
    return grpc::Status::OK;
  }

  grpc::Status NotifyRegistrationStatus(
      grpc::ServerContext* /*context*/, const pluginregistration::RegistrationStatus* status,
      pluginregistration::RegistrationStatusResponse* /*response*/) override {
    if (!status->plugin_registered()) {
      Log(LogLevel::kError, "the kubelet refused the driver: " + status->error() +
                                "; it must be Kubernetes 1.34 or later");
      return grpc::Status::OK;
    }
    Log(LogLevel::kInfo, "registered with the kubelet");
    // A kubelet that has just started has wiped the slice.
    publisher_.Refresh();
    return grpc::Status::OK;
  }

 private:
  const std::string endpoint_;
  Publisher& publisher_;
};

sigset_t PrepareProcess() {
  // A VM that does not run as root reads the metadata, and only root may call the sockets.
  umask(022);
  signal(SIGPIPE, SIG_IGN);
  return BlockStopSignals();
}

absl::StatusOr<Endpoint> FindDaemon(const std::string& address) {
  if (address.starts_with("unix:") || address.starts_with('/')) {
    return ResolveEndpoint({.address = address});
  }
  return Error(Reason::kBadConfiguration, "--address ", Quote(address),
               " is not a socket on this host; give unix:PATH");
}

// gRPC would take the sockets from a driver that is still serving on them.
absl::StatusOr<UniqueFd> TakePluginDir(const std::string& plugin_dir) {
  RETURN_IF_ERROR(MakeDirectories(plugin_dir, 0750));
  absl::StatusOr<UniqueFd> lock = TryLockFile(plugin_dir + "/lock");
  if (ErrnoOf(lock.status()) != EWOULDBLOCK) return lock;
  return Error(Reason::kBadConfiguration, "another gpupart-dra serves ", plugin_dir,
               "; stop it first");
}

}  // namespace

absl::Status RunDriver(const DriverOptions& options) {
  const sigset_t stop_signals = PrepareProcess();
  if (!IsObjectName(options.node)) {
    return Error(Reason::kBadConfiguration, "--node ", Quote(options.node),
                 " is not a node's name; give it as \"kubectl get nodes\" does");
  }
  ASSIGN_OR_RETURN(const Endpoint daemon, FindDaemon(options.address));
  ASSIGN_OR_RETURN(const ApiClient api, ApiClient::Create(options.api));

  const std::filesystem::path kubelet_dir = std::filesystem::absolute(options.kubelet_dir);
  const std::string plugin_dir = kubelet_dir / "plugins" / kDriverName;
  const std::string registry_dir = kubelet_dir / "plugins_registry";
  const std::string plugin_socket = plugin_dir + "/dra.sock";
  const std::string registration_socket = absl::StrCat(registry_dir, "/", kDriverName, "-reg.sock");
  if (!PathExists(registry_dir)) {
    return Error(Reason::kBadConfiguration, "there is no ", registry_dir,
                 "; give the kubelet's --root-dir as --kubelet-dir");
  }
  ASSIGN_OR_RETURN(const UniqueFd lock, TakePluginDir(plugin_dir));

  Publisher publisher(api, daemon, options.node, options.interval, options.most_slices);
  const ClaimFiles files = {options.cdi_dir, plugin_dir + "/claims", options.client_program};
  HealthService health(publisher, options.node);
  Plugin plugin(api, daemon, options.node, files, publisher);
  Registration registration(plugin_socket, publisher);
  grpc::ServerBuilder builder;
  builder.RegisterService(&plugin).RegisterService(&registration).RegisterService(&health);
  // The kubelet connects as soon as it sees the second.
  for (const std::string& path : {plugin_socket, registration_socket}) {
    builder.AddListeningPort("unix:" + path, grpc::InsecureServerCredentials());
  }
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) {
    return Error(Reason::kBadConfiguration, "cannot listen on ", plugin_socket, " and ",
                 registration_socket, "; their folders must be writable, and each path under ",
                 sizeof(sockaddr_un::sun_path), " bytes");
  }
  Log(LogLevel::kInfo, absl::StrCat("gpupart-dra ", Version(), " serves the node ", options.node,
                                    " from ", daemon.ToString()));

  int received = 0;
  sigwait(&stop_signals, &received);
  Log(LogLevel::kInfo, "stopping; prepared claims stay as they are");
  health.Stop();
  server->Shutdown(std::chrono::system_clock::now() + kDrainLimit);
  return absl::OkStatus();
}

}  // namespace gpupart::kube
