// The driver in a cluster that has shared counters, taints and mutating policies.

#include <absl/strings/str_replace.h>

#include <random>

#include "fleet/kubernetes_fixture.h"
#include "gpupart/base/files.h"
#include "gpupart/sim/health.h"
#include "support/invariants.h"

namespace gpupart::testing {
namespace {

class AlphaFeatures : public Kubernetes {
 protected:
  static void SetUpTestSuite() { StartCluster({.alpha_features = true}); }

  std::string AskForSlices(const std::string& kind, const std::string& type, int count = 1) {
    Json request = Request("slice", kind);
    request["exactly"]["count"] = count;
    request["exactly"]["selectors"][0]["cel"]["expression"] =
        "device.attributes['gpupart.local'].type == '" + type + "'";
    return AskByHand({{"requests", Json::array({request})}});
  }

  // As "KEY=VALUE", or empty.
  static std::string TaintOf(const Node& node, const std::string& name) {
    for (const Json& device : node.Devices().value_or(Json::array())) {
      if (device.at("name") != name || !device.contains("taints")) continue;
      return device["taints"][0].value("key", "") + "=" + device["taints"][0].value("value", "");
    }
    return "";
  }
};

TEST_F(AlphaFeatures, SlicesAreMadeOnDemandBesidePartitionsOfTheSameNode) {
  Node& node = AddNode("hgx-h100");
  const Placement half = Placed(Ask("gpus-4"));
  Start(node, half);
  const Placement small = Placed(Ask("mig-1g-10gb", "zeta"));
  const Prepared prepared = node.Prepare(small);
  ASSERT_EQ(prepared.error, "");
  const v1::Allocation made = node.client().Get(IdOf(small) + ".0").value();
  EXPECT_THAT(prepared.environment, ElementsAre("CUDA_VISIBLE_DEVICES=" + made.slice().mig_uuid()));
  EXPECT_THAT(prepared.device_nodes, SizeIs(5));

  const std::string other_half = Ask("gpus-4");
  EXPECT_TRUE(StaysPending(other_half));
  // The three GPUs that are left take two each, and the sliced one has room for one.
  const Placement many = Placed(AskForSlices("mig", "3g.40gb", 7));
  EXPECT_EQ(node.Prepare(many).error, "");
  EXPECT_THAT(node.client().List(), SizeIs(9));
  node.daemon().Reboot();
  EXPECT_TRUE(Converges([&] { return node.Prepare(many).error.empty(); }));
  End(node, many);
  End(node, small);
  const Placement last = Placed(other_half);
  EXPECT_THAT(Start(node, last).Addresses(), SizeIs(4));
  End(node, last);
  End(node, half);
  ExpectUnused(node);
}

TEST_F(AlphaFeatures, AVmFindsItsVgpuInTheMetadata) {
  Node& node = AddNode(TwoGpus(absl::StrCat(kL40s, "vgpu=mdev-vfs")));
  const Placement placement = Placed(Ask("vgpu-l40s-12q"));
  const Prepared prepared = node.Prepare(placement);
  ASSERT_EQ(prepared.error, "");
  const v1::Slice slice = node.client().Get(IdOf(placement) + ".0").value().slice();
  EXPECT_THAT(prepared.mediated_devices, ElementsAre(slice.mdev_uuid()));
  EXPECT_THAT(prepared.device_nodes,
              ElementsAre(absl::StrCat("/dev/vfio/", slice.iommu_group()), "/dev/vfio/vfio"));
  End(node, placement);
  ExpectUnused(node);
}

TEST_F(AlphaFeatures, TheDaemonRefusesNothingThatTheSchedulerPicks) {
  Node& node = AddNode(TwoGpus(absl::StrCat(kH100, "vgpu=vendor")));
  std::vector<std::pair<std::string, std::string>> types;
  const v1::Host host = node.client().Host();
  for (const v1::Offer& offer : host.offers())
    types.emplace_back(offer.kind() == v1::SLICE_KIND_MIG ? "mig" : "vgpu", offer.type());
  std::mt19937 random(1);
  std::vector<Placement> running;
  int placed = 0;
  int pending = 0;
  for (int round = 0; round < 40; ++round) {
    if (running.size() > random() % 6) {
      End(node, running.front());
      running.erase(running.begin());
    }
    const auto& [kind, type] = types[random() % types.size()];
    const std::string pod = random() % 6 == 0 ? Ask("gpus-1") : AskForSlices(kind, type);
    if (StaysPending(pod)) {
      ++pending;
      cluster_->Call("DELETE", pod, nullptr);
      continue;
    }
    ++placed;
    ASSERT_EQ(node.Prepare(running.emplace_back(Placed(pod))).error, "") << type;
  }
  EXPECT_GT(placed, 10);
  EXPECT_GT(pending, 5);
  EXPECT_THAT(BrokenInvariants(node.client(), node.daemon().machine()), IsEmpty());
}

TEST_F(AlphaFeatures, FaultsCordonsAndOtherUsersAreTaints) {
  Node& node = AddNode(SmallBoard());
  ASSERT_OK(sim::InjectXid(node.daemon().machine(), Pci("10"), 79));
  ASSERT_OK(node.client().Call("Cordon", "address: '20:00.0'"));
  ASSERT_OK(node.client().Allocate("by-hand", "mig {profile: '1g.10gb' gpu_address: '30:00.0'}"));
  for (const auto& [bus, taint] :
       {std::pair("10", "faulty=restart_host"), {"20", "cordoned="}, {"30", "unavailable="}}) {
    for (const std::string& name : {Gpu(bus), Gpu(bus) + "-mig-3g-40gb-0"}) {
      const std::string wanted = absl::StrCat("gpupart.local/", taint);
      EXPECT_TRUE(Converges([&] { return TaintOf(node, name) == wanted; })) << name;
    }
  }
  EXPECT_EQ(Start(node, Placed(Ask("gpus-1"))).Addresses(), Pcis("40"));
  const std::string next = Ask("gpus-1");
  EXPECT_TRUE(StaysPending(next));
  ASSERT_OK(node.client().Call("Uncordon", "address: '20:00.0'"));
  EXPECT_EQ(Start(node, Placed(next)).Addresses(), Pcis("20"));
}

TEST_F(AlphaFeatures, AnIdleDriverRewritesNothingAndAWipedPoolComesBack) {
  Node& node = AddNode(TwoGpus(kH100));
  const std::optional<Names> before = node.Published();
  const std::string last = SlicePath(node.name()) + "-2";
  const Json version = cluster_->Get(last).at("metadata").at("resourceVersion");
  for (int look = 0; look < 3; ++look)
    EXPECT_EQ(node.Unprepare({node.name(), "acme", "", "none", "0-0"}), "");
  EXPECT_EQ(cluster_->Get(last).at("metadata").at("resourceVersion"), version);
  cluster_->Call("DELETE", last, nullptr);
  EXPECT_TRUE(Converges([&] { return node.Published() == before; }));
}

// No KubeVirt is here to judge the Plugin object.
TEST_F(AlphaFeatures, TheShippedPolicyAddsThePluginsContainerOnlyWhereAVmAsks) {
  std::string policy = ReadFile(SourcePath("config/kubernetes/kubevirt-plugin.yaml")).value();
  policy = absl::StrReplaceAll(policy.substr(0, policy.rfind("---")),
                               {{"k8s.io/v1\n", "k8s.io/v1beta1\n"}});
  const TempDir dir;
  const Finished applied = cluster_->Kubectl({"apply", "-f", dir.Write("policy.yaml", policy)});
  ASSERT_EQ(applied.exit_code, 0) << applied.err;
  Json pod = Json::parse(R"({
      "metadata": {"name": "launcher", "labels": {"kubevirt.io": "virt-launcher", "gpupart.local/pcie-tree": "true"}},
      "spec": {"containers": [{"name": "compute", "image": "none"}],
               "volumes": [{"name": "kubevirt-plugin-sockets", "emptyDir": {}}]}})");
  Json added;
  const auto admit = [&] {
    added = cluster_->Call("POST", PodsPath("acme") + "?dryRun=All", pod)
                .at("spec")
                .value("initContainers", Json::array());
    return !added.empty();
  };
  ASSERT_TRUE(Converges(admit));
  EXPECT_EQ(added.at(0).at("restartPolicy"), "Always");
  EXPECT_EQ(added.at(0).at("volumeMounts").at(0).at("subPath"), "gpupart");
  EXPECT_EQ(added.at(0).at("securityContext").at("runAsUser"), 107);
  pod["spec"]["initContainers"] = Json::parse(R"([{"name": "disk", "image": "none"}])");
  admit();
  EXPECT_EQ(added.size(), 2);
  pod["metadata"]["labels"].erase("gpupart.local/pcie-tree");
  admit();
  EXPECT_EQ(added.size(), 1);
}

}  // namespace
}  // namespace gpupart::testing
