#include "hook_server.h"

#include <absl/strings/match.h>
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <csignal>
#include <memory>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/files.h"
#include "gpupart/base/log.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/signals.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/guest/domain_use.h"
#include "gpupart/guest/mirror.h"
#include "gpupart/guest/placement.h"
#include "gpupart/resources/pci/discovery.h"
#include "kubevirt/hooks/callbacks.grpc.pb.h"
#include "kubevirt/hooks/info.grpc.pb.h"
#include "kubevirt/hooks/plugin.grpc.pb.h"

namespace gpupart {
namespace {

namespace info = kubevirt::hooks::info;
namespace hooks = kubevirt::hooks::v1alpha3;
namespace plugins = kubevirt::hooks::plugins::v1alpha1;

constexpr std::chrono::seconds kTimeToFinishCalls(5);

// The kubelet gives a VM its CPUs and memory before it knows of the claim's devices.
void WarnOfFarCpus(const Topology& topology, const std::string& xml) {
  const DomainUse use = ReadDomainUse(xml).value_or(DomainUse());
  std::vector<PciAddress> gpus = topology.AddressesOf(DeviceKind::kGpu);
  std::erase_if(gpus, [&](const PciAddress& gpu) { return !use.devices.contains(gpu.ToString()); });
  if (gpus.empty() || topology.numa_nodes().size() < 2) return;
  for (const std::string& finding : FindFarPins(use.placement, topology, gpus)) {
    Log(LogLevel::kWarning,
        "the VM will be slower than it could be: " + finding.substr(0, finding.find(';')) +
            "; the kubelet does not place a VM beside its claim's devices");
  }
  if (!use.placement.cpus)
    Log(LogLevel::kWarning,
        "the VM's vCPUs are not pinned, so they may run far from its GPUs; set "
        "dedicatedCpuPlacement");
}

class Mirror {
 public:
  explicit Mirror(std::string root) : root_(std::move(root)) {}

  grpc::Status Apply(const std::string& domain, std::string& result) {
    // KubeVirt may give the container as little as 64 MB.
    const MutexLock one_at_a_time(mutex_);
    const Topology topology = Discover({.root = root_});
    absl::StatusOr<std::string> xml = MirrorHostTree(topology, domain);
    if (!xml.ok()) {
      const std::string message = Printable(xml.status().message());
      Log(LogLevel::kError, message);
      return {static_cast<grpc::StatusCode>(xml.status().code()), "gpupart: " + message};
    }
    Log(LogLevel::kInfo, *xml == domain ? "the domain needs no change"
                                        : "the domain now mirrors the host's PCIe tree");
    WarnOfFarCpus(topology, *xml);
    result = *std::move(xml);
    return grpc::Status::OK;
  }

 private:
  const std::string root_;
  Mutex mutex_;
};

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
  explicit CallbackService(Mirror& mirror) : mirror_(mirror) {}

 private:
  grpc::Status OnDefineDomain(grpc::ServerContext*, const hooks::Domain* request,
                              hooks::Domain* response) override {
    return mirror_.Apply(request->xml(), *response->mutable_xml());
  }

  grpc::Status Shutdown(grpc::ServerContext*, const hooks::Nothing*, hooks::Nothing*) override {
    kill(getpid(), SIGTERM);
    return grpc::Status::OK;
  }

  Mirror& mirror_;
};

class PluginService final : public plugins::DomainHookService::Service {
 public:
  explicit PluginService(Mirror& mirror) : mirror_(mirror) {}

 private:
  grpc::Status MutateDomain(grpc::ServerContext*, const plugins::MutateDomainRequest* request,
                            plugins::MutateDomainResponse* response) override {
    if (request->domain_type() == "libvirt")
      return mirror_.Apply(request->domain(), *response->mutable_domain());
    return {grpc::StatusCode::UNIMPLEMENTED,
            "gpupart: it knows only libvirt's domains, and not " + Quote(request->domain_type())};
  }

  Mirror& mirror_;
};

// A launcher that is killed sends no Shutdown, and the pod would keep its claim. The pod's
// containers share a network namespace, so the launcher's socket shows whether it lives.
void AwaitEnd(const HookOptions& options, const sigset_t& stop) {
  const Instant give_up = Clock::now() + options.launcher_wait;
  const timespec pause = {.tv_sec = 1};
  bool seen = false;
  while (sigtimedwait(&stop, nullptr, &pause) < 0) {
    if (options.plugin) continue;
    const absl::StatusOr<std::string> sockets = ReadFile(options.root + "/proc/net/unix");
    if (!sockets.ok()) continue;
    const bool lives = absl::StrContains(*sockets, "launcher-init-sock");
    if (!lives && (seen || Clock::now() >= give_up))
      return Log(LogLevel::kWarning,
                 seen ? "virt-launcher has gone" : "virt-launcher never started");
    seen |= lives;
  }
}

}  // namespace

absl::Status ServeKubeVirtHook(const HookOptions& options) {
  const sigset_t stop = BlockStopSignals();

  Mirror mirror(options.root);
  InfoService info_service;
  CallbackService callback_service(mirror);
  PluginService plugin_service(mirror);
  const std::unique_ptr<grpc::Server> server =
      grpc::ServerBuilder()
          .AddListeningPort("unix:" + options.socket, grpc::InsecureServerCredentials())
          .RegisterService(&info_service)
          .RegisterService(&callback_service)
          .RegisterService(&plugin_service)
          .BuildAndStart();
  if (server == nullptr) {
    return Error(Reason::kBadConfiguration, "cannot listen on ", options.socket,
                 "; run this as a KubeVirt hook sidecar, or give --socket a short path in a folder "
                 "that it can write");
  }
  Log(LogLevel::kInfo, "listening on " + options.socket);

  AwaitEnd(options, stop);
  server->Shutdown(std::chrono::system_clock::now() + kTimeToFinishCalls);
  return absl::OkStatus();
}

}  // namespace gpupart
