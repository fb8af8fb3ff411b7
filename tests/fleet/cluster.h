#pragma once

#include <functional>
#include <list>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/unique_fd.h"
#include "gpupart/kube/api_client.h"
#include "support/process.h"
#include "support/test_files.h"

namespace gpupart::testing {

// The folder that holds etcd, kubectl and the Kubernetes servers.
inline constexpr char kKubernetesVariable[] = "GPUPART_KUBERNETES_BIN";

// As Eventually, at a pace that suits an API server.
[[nodiscard]] bool Converges(const std::function<bool()>& condition);

// A pod that the scheduler has placed, with its claim.
struct Placement {
  std::string node;
  std::string tenant;
  std::string pod;
  std::string claim;
  std::string claim_uid;
};

// Real etcd, API server, scheduler and controllers on loopback, with the shipped manifests applied
// and the shipped scheduler config. It has no kubelet of its own. Failures throw.
class Cluster {
 public:
  static bool IsAvailable();

  struct Options {
    // Turns on shared counters, taints, health in a pod's status and mutating policies.
    bool alpha_features = false;
    // A real kubelet will run the pods, which then need service accounts.
    bool runs_pods = false;
  };

  explicit Cluster(const Options& options);

  const std::string& port() const { return port_; }
  std::string server() const { return "https://127.0.0.1:" + port_; }
  std::string ca_file() const { return dir_ / "server.pem"; }
  std::string token_file() const { return dir_ / "token"; }
  // The end of each server's log.
  std::string Logs() const;

  // These two are the administrator's.
  const kube::ApiClient& api() const { return *api_; }
  Finished Kubectl(std::vector<std::string> arguments) const;
  nlohmann::json Call(const std::string& method, const std::string& path,
                      const nlohmann::json& body) const;
  nlohmann::json Get(const std::string& path) const;

  // Makes the namespace, with the shipped claim templates.
  void AddTenant(const std::string& name) const;

  // A node with the label that the DaemonSet selects, and the label "rack".
  void AddNode(const std::string& name, const std::string& rack) const;
  // A token as the kubelet would give to the DaemonSet's pod on this node.
  std::string DriverToken(const std::string& node) const;

  // A pod for a node of `rack`. It calls its claim "devices", and `source` is the rest of that
  // entry. Its CPU and memory are in proportion to `gpus`.
  void CreatePod(const std::string& tenant, const std::string& name, const std::string& rack,
                 const nlohmann::json& source, int gpus) const;
  // Nothing unless the pod is bound.
  std::optional<Placement> PlacementOf(const nlohmann::json& pod) const;
  // Returns once its claim holds no device.
  void DeletePod(const Placement& placement) const;

 private:
  std::string ReservePort();
  void MakeCredentials();
  void Run(const std::vector<std::string>& argv);

  const TempDir dir_;
  std::vector<UniqueFd> reservations_;
  std::string port_;
  std::optional<kube::ApiClient> api_;
  std::list<Process> servers_;
};

std::string PodsPath(const std::string& tenant);
std::string ClaimsPath(const std::string& tenant);
std::string SlicePath(const std::string& node);

// Whether the scheduler has tried the pod, and found no node with room for it.
bool LacksRoom(const nlohmann::json& pod);

}  // namespace gpupart::testing
