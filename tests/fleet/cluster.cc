#include "fleet/cluster.h"

#include <absl/strings/match.h>
#include <absl/time/clock.h>
#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <random>
#include <stdexcept>

#include "gpupart/base/files.h"
#include "gpupart/base/json.h"
#include "support/boards.h"

namespace gpupart::testing {
namespace {

constexpr absl::Duration kCallLimit = absl::Minutes(2);

std::string Program(const std::string& name) {
  return absl::StrCat(std::getenv(kKubernetesVariable), "/", name);
}

void Require(const Finished& result) {
  if (result.exit_code != 0) throw std::runtime_error(result.err);
}

}  // namespace

bool Converges(const std::function<bool()>& condition) {
  return Eventually(
      [&] {
        if (condition()) return true;
        absl::SleepFor(absl::Milliseconds(50));
        return false;
      },
      std::chrono::minutes(3));
}

std::string PodsPath(const std::string& tenant) { return "/api/v1/namespaces/" + tenant + "/pods"; }

std::string ClaimsPath(const std::string& tenant) {
  return absl::StrCat(kube::kResourceApi, "/namespaces/", tenant, "/resourceclaims");
}

std::string SlicePath(const std::string& node) {
  return absl::StrCat(kube::kResourceApi, "/resourceslices/", node, "-gpupart.local");
}

bool LacksRoom(const Json& pod) {
  // It is also unschedulable for a moment, until its claim has been made.
  const std::string why = pod.value("/status/conditions/0/message"_json_pointer, "");
  return absl::StrContains(why, "cannot allocate all claims") ||
         absl::StrContains(why, "Insufficient");
}

bool Cluster::IsAvailable() {
  const char* folder = std::getenv(kKubernetesVariable);
  return folder != nullptr && *folder != '\0';
}

Cluster::Cluster(const Options& options) : port_(ReservePort()) {
  const std::string gates = options.alpha_features
                                ? "--feature-gates=DRAPartitionableDevices=true,DRADeviceTaints="
                                  "true,ResourceHealthStatus=true,MutatingAdmissionPolicy=true"
                                : "--feature-gates=";
  MakeCredentials();
  const std::string etcd = "http://127.0.0.1:" + ReservePort();
  const std::string peer = "http://127.0.0.1:" + ReservePort();
  Run({Program("etcd"), "--data-dir", dir_ / "etcd", "--listen-client-urls", etcd,
       "--advertise-client-urls", etcd, "--listen-peer-urls", peer, "--initial-advertise-peer-urls",
       peer, "--initial-cluster", "default=" + peer});
  // With no kubelet a node never becomes ready.
  Run({Program("kube-apiserver"), "--etcd-servers=" + etcd, "--bind-address=127.0.0.1",
       "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--secure-port=" + port_,
       "--tls-cert-file=" + ca_file(), "--tls-private-key-file=" + dir_ / "server.key",
       "--token-auth-file=" + dir_ / "users.csv", "--authorization-mode=Node,RBAC",
       "--service-account-key-file=" + dir_ / "server.key",
       "--service-account-signing-key-file=" + dir_ / "server.key",
       "--service-account-issuer=" + server(), "--service-cluster-ip-range=10.0.0.0/24", gates,
       absl::StrCat("--runtime-config=",
                    options.alpha_features
                        ? "resource.k8s.io/v1alpha3=true,admissionregistration.k8s.io/v1beta1=true"
                        : ""),
       absl::StrCat("--disable-admission-plugins=TaintNodesByCondition",
                    options.runs_pods ? "" : ",ServiceAccount")});
  const bool ready = Converges([&] {
    const std::string path = "/apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical";
    return !servers_.back().Running() ||
           api_->Call("GET", path, nullptr, absl::Now() + kCallLimit).ok();
  });
  if (!ready || !servers_.back().Running()) throw std::runtime_error("no API server: " + Logs());

  const std::string scheduling =
      Edited(ReadFile(SourcePath("config/kubernetes/scheduler.yaml")).value(),
             "/etc/kubernetes/scheduler.conf", dir_ / "kubeconfig");
  Run({Program("kube-scheduler"), "--config=" + dir_.Write("scheduler.yaml", scheduling),
       "--leader-elect=false", "--secure-port=0", gates});
  Run({Program("kube-controller-manager"), "--kubeconfig=" + dir_ / "kubeconfig",
       "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000",
       "--root-ca-file=" + ca_file(),
       absl::StrCat("--controllers=resourceclaim-controller,garbage-collector-controller,daemonset-"
                    "controller",
                    options.runs_pods
                        ? ",serviceaccount-controller,root-ca-certificate-publisher-controller"
                        : "")});
  Require(Kubectl({"apply", "--warnings-as-errors", "-k", SourcePath("config/kubernetes")}));
}

// No other program is given the port while the socket is open. Both it and the server's set
// SO_REUSEADDR, so the server can still listen there.
std::string Cluster::ReservePort() {
  const int fd = reservations_.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
  const int on = 1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(fd, generic, size) != 0 || getsockname(fd, generic, &size) != 0) {
    throw std::runtime_error("no loopback port is free");
  }
  return std::to_string(ntohs(address.sin_port));
}

void Cluster::MakeCredentials() {
  Require(RunProgram({"openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj",
                      "/CN=cluster", "-addext", "subjectAltName=IP:127.0.0.1,IP:10.0.0.1",
                      "-keyout", dir_ / "server.key", "-out", ca_file()}));
  std::random_device random;
  const std::string token = absl::StrCat(random(), "-", random(), "-", random(), "-", random());
  dir_.Write("users.csv", token + ",admin,admin,system:masters\n");
  api_ = kube::ApiClient::Create({server(), ca_file(), dir_.Write("token", token)}).value();

  Json config = {{"apiVersion", "v1"}, {"kind", "Config"}, {"current-context", "test"}};
  config["clusters"].push_back(
      {{"name", "test"},
       {"cluster", {{"server", server()}, {"certificate-authority", ca_file()}}}});
  config["users"].push_back({{"name", "admin"}, {"user", {{"token", token}}}});
  config["contexts"].push_back(
      {{"name", "test"}, {"context", {{"cluster", "test"}, {"user", "admin"}}}});
  dir_.Write("kubeconfig", config.dump());
}

void Cluster::Run(const std::vector<std::string>& argv) { servers_.emplace_back(argv); }

std::string Cluster::Logs() const {
  constexpr size_t kTail = 2000;
  std::string logs;
  for (const Process& each : servers_) {
    const std::string log = each.Stderr();
    logs += "\n----\n" + log.substr(log.size() - std::min(log.size(), kTail));
  }
  return logs;
}

Finished Cluster::Kubectl(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), {Program("kubectl"), "--kubeconfig", dir_ / "kubeconfig",
                                       "--cache-dir", dir_ / "cache"});
  return RunProgram(arguments);
}

Json Cluster::Call(const std::string& method, const std::string& path, const Json& body) const {
  return api_->Call(method, path, body, absl::Now() + kCallLimit).value();
}

Json Cluster::Get(const std::string& path) const { return Call("GET", path, nullptr); }

void Cluster::AddTenant(const std::string& name) const {
  Call("POST", "/api/v1/namespaces", {{"metadata", {{"name", name}}}});
  Require(Kubectl({"apply", "--warnings-as-errors", "-n", name, "-f",
                   SourcePath("config/kubernetes/claim-templates.yaml")}));
}

void Cluster::AddNode(const std::string& name, const std::string& rack) const {
  const Json resources = {{"cpu", "112"}, {"memory", "2Ti"}, {"pods", "110"}};
  Call("POST", "/api/v1/nodes",
       {{"metadata",
         {{"name", name}, {"labels", {{"gpupart.local/enabled", "true"}, {"rack", rack}}}}},
        {"status", {{"capacity", resources}, {"allocatable", resources}}}});
}

std::string Cluster::DriverToken(const std::string& node) const {
  Json pods;
  if (!Converges([&] {
        pods = Get(PodsPath("gpupart") + "?fieldSelector=spec.nodeName%3D" + node).at("items");
        return !pods.empty();
      })) {
    throw std::runtime_error("the DaemonSet has no pod on " + node + Logs());
  }
  const Json& pod = pods[0];
  Json request;
  request["spec"]["boundObjectRef"] = {
      {"apiVersion", "v1"}, {"kind", "Pod"}, {"name", pod.at("metadata").at("name")}};
  const std::string account = pod.at("spec").at("serviceAccountName");
  return Call("POST", "/api/v1/namespaces/gpupart/serviceaccounts/" + account + "/token", request)
      .at("/status/token"_json_pointer);
}

void Cluster::CreatePod(const std::string& tenant, const std::string& name, const std::string& rack,
                        const Json& source, int gpus) const {
  Json container = {{"name", "vm"}, {"image", "none"}};
  container["resources"]["requests"] = {{"cpu", std::to_string(12 * gpus)},
                                        {"memory", absl::StrCat(200 * gpus, "Gi")}};
  container["resources"]["claims"].push_back({{"name", "devices"}});
  Json pod = {{"metadata", {{"name", name}}}};
  pod["spec"] = {{"nodeSelector", {{"rack", rack}}}, {"terminationGracePeriodSeconds", 0}};
  pod["spec"]["containers"].push_back(container);
  pod["spec"]["resourceClaims"].emplace_back(source)["name"] = "devices";
  Call("POST", PodsPath(tenant), pod);
}

std::optional<Placement> Cluster::PlacementOf(const Json& pod) const {
  if (!pod.at("spec").contains("nodeName")) return std::nullopt;
  Placement placement{pod.at("spec").at("nodeName"), pod.at("metadata").at("namespace"),
                      pod.at("metadata").at("name")};
  placement.claim =
      pod.value("/status/resourceClaimStatuses/0/resourceClaimName"_json_pointer,
                pod.value("/spec/resourceClaims/0/resourceClaimName"_json_pointer, ""));
  placement.claim_uid =
      Get(ClaimsPath(placement.tenant) + "/" + placement.claim).at("metadata").at("uid");
  return placement;
}

void Cluster::DeletePod(const Placement& placement) const {
  Call("DELETE", PodsPath(placement.tenant) + "/" + placement.pod, nullptr);
  const std::string path = ClaimsPath(placement.tenant) + "/" + placement.claim;
  if (!Converges([&] {
        const auto claim = api_->Call("GET", path, nullptr, absl::Now() + kCallLimit);
        return absl::IsNotFound(claim.status()) ||
               !claim.value().contains("/status/allocation"_json_pointer);
      })) {
    throw std::runtime_error(path + " stays allocated" + Logs());
  }
}

}  // namespace gpupart::testing
