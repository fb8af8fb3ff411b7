#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <csignal>
#include <iostream>
#include <memory>
#include <string>
#include <utility>

#include "gpupart/base/commit.h"
#include "gpupart/base/log.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/signals.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/guest/mirror.h"
#include "gpupart/resources/pci/discovery.h"
#include "kubevirt/hooks/callbacks.grpc.pb.h"
#include "kubevirt/hooks/info.grpc.pb.h"

namespace gpupart {
namespace {

namespace info = kubevirt::hooks::info;
namespace hooks = kubevirt::hooks::v1alpha3;

constexpr std::chrono::seconds kTimeToFinishCalls(5);

class InfoService final : public info::Info::Service {
  grpc::Status Info(grpc::ServerContext*, const info::InfoRequest*,
                    info::InfoResponse* response) override {
    response->set_name("gpupart");
    response->add_versions("v1alpha3");
    response->add_hook_points()->set_name("OnDefineDomain");
    response->add_hook_points()->set_name("Shutdown");
    return grpc::Status::OK;
  }
};

class CallbackService final : public hooks::Callbacks::Service {
 public:
  explicit CallbackService(std::string root) : root_(std::move(root)) {}

 private:
  grpc::Status OnDefineDomain(grpc::ServerContext*, const hooks::Domain* request,
                              hooks::Domain* response) override {
    // KubeVirt may give the container as little as 64 MB.
    const MutexLock one_at_a_time(mutex_);
    absl::StatusOr<std::string> xml = MirrorHostTree(Discover({.root = root_}), request->xml());
    if (!xml.ok()) {
      const std::string message = Printable(xml.status().message());
      Log(LogLevel::kError, message);
      return {static_cast<grpc::StatusCode>(xml.status().code()), "gpupart: " + message};
    }
    Log(LogLevel::kInfo, *xml == request->xml() ? "the domain needs no change"
                                                : "the domain now mirrors the host's PCIe tree");
    response->set_xml(*std::move(xml));
    return grpc::Status::OK;
  }

  grpc::Status Shutdown(grpc::ServerContext*, const hooks::Nothing*, hooks::Nothing*) override {
    kill(getpid(), SIGTERM);
    return grpc::Status::OK;
  }

  const std::string root_;
  Mutex mutex_;
};

// Returns after Shutdown, SIGTERM or SIGINT. Call it before any thread is started.
absl::Status ServeKubeVirtHook(const std::string& socket, const std::string& root) {
  const sigset_t stop = BlockStopSignals();

  InfoService info_service;
  CallbackService callback_service(root);
  const std::unique_ptr<grpc::Server> server =
      grpc::ServerBuilder()
          .AddListeningPort("unix:" + socket, grpc::InsecureServerCredentials())
          .RegisterService(&info_service)
          .RegisterService(&callback_service)
          .BuildAndStart();
  if (server == nullptr) {
    return Error(Reason::kBadConfiguration, "cannot listen on ", socket,
                 "; run this as a KubeVirt hook sidecar, or give --socket a short path in a folder "
                 "that it can write");
  }
  Log(LogLevel::kInfo, "listening on " + socket);

  int received = 0;
  sigwait(&stop, &received);
  server->Shutdown(std::chrono::system_clock::now() + kTimeToFinishCalls);
  return absl::OkStatus();
}

}  // namespace
}  // namespace gpupart

int main(int argc, char** argv) {
  constexpr int kFailure = 1;
  constexpr int kUsage = 2;

  std::string socket = "/var/run/kubevirt-hooks/gpupart.sock";
  std::string root;
  CLI::App app("A KubeVirt hook sidecar that gives a VM's GPUs and NICs the host's PCIe tree.",
               "gpupart-kubevirt-hook");
  app.set_version_flag("--version", "gpupart-kubevirt-hook " + gpupart::VersionAndCommit());
  app.add_option("--socket", socket, "The Unix socket to make (default: " + socket + ")")
      ->type_name("PATH");
  app.add_option("--root", root, "Read /sys under this folder")
      ->type_name("DIR")
      ->check(CLI::Validator(CLI::ExistingDirectory).description(""));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsage;
  }

  const absl::Status status = gpupart::ServeKubeVirtHook(socket, root);
  if (status.ok()) return 0;
  std::cerr << "gpupart-kubevirt-hook: " << gpupart::Printable(status.message()) << "\n";
  return kFailure;
}
