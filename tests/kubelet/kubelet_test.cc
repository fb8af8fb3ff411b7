// The whole way on a real kernel: scheduler, kubelet, the driver's pod, the daemon and containerd.
// A boot is slow, so it is one test.

#include <absl/strings/match.h>
#include <absl/time/clock.h>

#include <iostream>

#include "gpupart/base/json.h"
#include "kubelet/lab_node.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

using ::testing::HasSubstr;

// With this command a pod takes its GPU as a VM would, by what it finds in its claim's metadata.
constexpr char kOpensVfio[] = R"(exec vfio-client --hold $(busybox grep -rho \
  '0000:..:..[.].' /var/run/kubernetes.io/dra-device-attributes | busybox sort -u))";

// The kubelet of 1.34 shows the health only of a claim that has the name that its pod gives it.
constexpr char kOwnClaim[] = "devices";

class Kubelet : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string lack = LabNode::Lacks(); !lack.empty()) GTEST_SKIP() << "needs " << lack;
    cluster_.emplace(Cluster::Options{.alpha_features = true, .runs_pods = true});
    node_.emplace(*cluster_);
    for (const char* tenant : {"acme", "zeta"}) cluster_->AddTenant(tenant);
  }

  void TearDown() override {
    if (!HasFailure() || !node_) return;
    std::cerr << cluster_->Kubectl({"get", "pods,events", "-A"}).out
              << node_->Run(
                     "journalctl -o cat -u kubelet | grep -iE 'dra|claim' | tail -n 20;"
                     "journalctl -o cat -n 30 -u gpupartd; tail -n 20 /var/log/pods/*/*/*");
  }

  [[nodiscard]] static bool Awaits(const char* what, const std::function<bool()>& condition) {
    const absl::Time start = absl::Now();
    const bool reached = Eventually(
        [&] {
          absl::SleepFor(absl::Seconds(3));
          return condition();
        },
        std::chrono::minutes(8));
    std::cout << what << ": " << absl::ToInt64Seconds(absl::Now() - start) << " s\n" << std::flush;
    return reached;
  }

  void CreatePod(const std::string& tenant, const std::string& name, const std::string& claim,
                 const std::string& script, int grace_seconds = 1) {
    Json pod = Json::parse(R"({"spec": {
        "hostNetwork": true, "automountServiceAccountToken": false,
        "resourceClaims": [{"name": "devices"}],
        "containers": [{"name": "main", "image": "tenant:1",
          "resources": {"claims": [{"name": "devices"}]},
          "securityContext": {"runAsUser": 1000, "allowPrivilegeEscalation": false,
                              "capabilities": {"drop": ["ALL"]}}}]}})");
    pod["metadata"]["name"] = name;
    pod["spec"]["terminationGracePeriodSeconds"] = grace_seconds;
    pod["spec"]["resourceClaims"][0]
       [claim == kOwnClaim ? "resourceClaimName" : "resourceClaimTemplateName"] = claim;
    pod["spec"]["containers"][0]["command"] = {"busybox", "sh", "-ec", script};
    cluster_->Call("POST", PodsPath(tenant), pod);
  }

  [[nodiscard]] bool SaysReady(const std::string& pod) {
    return Awaits(("the pod " + pod + " has its GPU").c_str(), [&] {
      return absl::StrContains(node_->Run("cat /var/log/pods/*_" + pod + "_*/main/*"),
                               "stdout F ready");
    });
  }

  [[nodiscard]] bool IsGone(const std::string& pod) {
    return Awaits("the pod has gone", [&] {
      return absl::IsNotFound(
          cluster_->api().Call("GET", pod, nullptr, absl::Now() + absl::Minutes(1)).status());
    });
  }

  Json Allocations() { return Json::parse(node_->Run("gpupartctl list --json")).at("allocations"); }
  std::string DriverOf(const std::string& gpu) {
    return node_->Run("basename $(readlink /sys/bus/pci/devices/" + gpu + "/driver)");
  }

  std::optional<Cluster> cluster_;
  std::optional<LabNode> node_;
};

TEST_F(Kubelet, PodsGetKeepAndGiveBackTheirGpus) {
  node_->Run("true");
  CreatePod("acme", "vm", "gpus-1", kOpensVfio);
  ASSERT_TRUE(SaysReady("vm"));
  const Json allocation = Allocations().at(0);
  const std::string id = allocation.at("allocationId");
  const std::string gpu = allocation.at("devices").at(0).at("address");
  EXPECT_EQ(allocation.at("tenant"), "acme");
  EXPECT_EQ(DriverOf(gpu), "vfio-pci");
  const std::string process = node_->Run("pgrep -u 1000 vfio-client");
  ASSERT_NE(process, "");

  // The next pod shows that all three serve again.
  node_->Run("systemctl restart gpupartd kubelet; pkill -KILL gpupart-dra");
  cluster_->Call(
      "POST", ClaimsPath("zeta"),
      {{"metadata", {{"name", kOwnClaim}}},
       {"spec",
        cluster_
            ->Get(
                "/apis/resource.k8s.io/v1/namespaces/zeta/resourceclaimtemplates/container-gpus-1")
            .at("spec")
            .at("spec")}});
  CreatePod(
      "zeta", "job", kOwnClaim,
      "for node in /dev/nvidia[0-9]*; do exec 3<$node; echo ready; done; exec busybox sleep 9999");
  ASSERT_TRUE(SaysReady("job"));
  EXPECT_EQ(node_->Run("pgrep -u 1000 vfio-client"), process);

  const Json job =
      Json::parse(node_->Run("gpupartctl list --json --tenant zeta")).at("allocations").at(0);
  const std::string faulty = job.at("devices").at(0).at("address");
  EXPECT_EQ(DriverOf(faulty), "nvidia");
  node_->Run("echo 'NVRM: Xid (PCI:" + faulty.substr(0, faulty.find('.')) +
             "): 54, test' >/dev/kmsg");
  EXPECT_TRUE(Awaits("the pod's status shows the fault", [&] {
    return cluster_->Get(PodsPath("zeta") + "/job")
               .value(
                   "/status/containerStatuses/0/allocatedResourcesStatus/0/resources/0/health"_json_pointer,
                   "") == "Unhealthy";
  }));
  cluster_->Call("DELETE", PodsPath("zeta") + "/job", nullptr);
  ASSERT_TRUE(IsGone(PodsPath("zeta") + "/job"));

  // The logs are not on the disk, so the pod must say it again.
  node_->Reboot();
  node_->Run("true");
  ASSERT_TRUE(SaysReady("vm"));
  EXPECT_EQ(Allocations().at(0).at("allocationId"), id);

  cluster_->Call("DELETE", PodsPath("acme") + "/vm", nullptr);
  ASSERT_TRUE(IsGone(PodsPath("acme") + "/vm"));
  EXPECT_EQ(Allocations().size(), 0);
  EXPECT_EQ(DriverOf(gpu), "nvidia");
  const Json receipts = Json::parse(node_->Run("gpupartctl receipt --json " + id)).at("receipts");
  EXPECT_THAT(receipts.back().at("after").dump(), HasSubstr(R"("method":"bus")"));

  // This tenant opens nothing and ignores SIGTERM, so only the hook's record shows that it is
  // there.
  CreatePod("acme", "stays", "gpus-4", "echo ready; exec busybox sleep 8888", 3600);
  ASSERT_TRUE(SaysReady("stays"));
  const std::string kept = Allocations().at(0).at("allocationId");
  cluster_->Call("DELETE", PodsPath("acme") + "/stays", nullptr);
  ASSERT_TRUE(Awaits("its grace period has begun", [&] {
    return absl::StrContains(cluster_
                                 ->Kubectl({"get", "events", "-n", "acme", "--field-selector",
                                            "involvedObject.name=stays"})
                                 .out,
                             "Killing");
  }));
  cluster_->Call("DELETE", PodsPath("acme") + "/stays?gracePeriodSeconds=0", nullptr);
  CreatePod("zeta", "next", "gpus-4", kOpensVfio);
  ASSERT_TRUE(Awaits("the next tenant is refused", [&] {
    return absl::StrContains(cluster_->Kubectl({"get", "events", "-n", "zeta"}).out,
                             "DEVICE_ALLOCATED");
  }));
  EXPECT_THAT(node_->Run("gpupartctl release " + kept), HasSubstr("held by the container"));
  EXPECT_EQ(Allocations().size(), 1);
  node_->Run("pkill -KILL -f 'sleep 888[8]'");
  EXPECT_TRUE(SaysReady("next"));
  EXPECT_EQ(Allocations().at(0).at("tenant"), "zeta");
}

}  // namespace
}  // namespace gpupart::testing
