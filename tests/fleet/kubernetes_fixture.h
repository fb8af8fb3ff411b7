#pragma once

#include <csignal>
#include <iostream>
#include <list>
#include <stdexcept>

#include "fleet/node.h"
#include "gpupart/base/files.h"
#include "gpupart/base/json.h"
#include "support/boards.h"
#include "support/status_matchers.h"

namespace gpupart::testing {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAreArray;

using Names = std::vector<std::string>;

inline constexpr char kTenants[] = R"("network": {"pkeys": {"first": "0x0100", "last": "0x01ff"},
    "tenants": {"acme": {"pkey": "0x0101"}, "zeta": {"pkey": "0x0102"}}})";

inline std::string Gpu(const std::string& bus) { return "gpu-0000-" + bus + "-00-0"; }
inline std::string IdOf(const Placement& placement) { return "k8s-claim-" + placement.claim_uid; }

// A claim's request for one device of a class, or for the GPU on this bus.
inline Json Request(const std::string& name, const std::string& kind = "gpu",
                    const std::string& bus = "") {
  Json request = {{"name", name}, {"exactly", {{"deviceClassName", kind + ".gpupart.local"}}}};
  if (bus.empty()) return request;
  request["exactly"]["selectors"][0]["cel"]["expression"] =
      "device.attributes['resource.kubernetes.io'].?pciBusID.orValue('') == '" +
      Pci(bus).ToString() + "'";
  return request;
}

// Each test has a rack of its own, and its hosts must have come to no harm by the end.
class Kubernetes : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { StartCluster({}); }
  static void StartCluster(const Cluster::Options& options) {
    if (!Cluster::IsAvailable()) return;
    cluster_ = std::make_unique<Cluster>(options);
    cluster_->AddTenant("acme");
    cluster_->AddTenant("zeta");
  }
  static void TearDownTestSuite() { cluster_.reset(); }

  void SetUp() override {
    if (!Cluster::IsAvailable()) {
      GTEST_SKIP() << "needs GPUPART_KUBERNETES_BIN, a folder with etcd, kubectl and the servers";
    }
    ASSERT_NE(cluster_, nullptr);
  }

  void TearDown() override {
    for (Node& node : nodes_) {
      EXPECT_THAT(node.daemon().machine().Violations(), IsEmpty());
      node.driver().Signal(SIGTERM);
      EXPECT_EQ(node.driver().Wait(), 0);
      if (HasFailure()) std::cerr << node.driver().Stderr() << node.daemon().Log();
    }
    if (HasFailure() && cluster_) std::cerr << cluster_->Logs();
  }

  static std::string NewName(const std::string& kind) {
    static int count = 0;
    return absl::StrCat(kind, "-", ++count);
  }

  Node& AddNode(const std::string& host, const std::string& config = "",
                const std::string& driver_interval = "0.2") {
    return nodes_.emplace_back(
        *cluster_, Node::Options{NewName("node"), rack_, host, config, driver_interval});
  }

  // These two return the path of a new pod.
  std::string Ask(const std::string& claim_template, const std::string& tenant = "acme") {
    const std::string pod = NewName("vm");
    cluster_->CreatePod(tenant, pod, rack_, {{"resourceClaimTemplateName", claim_template}}, 1);
    return PodsPath(tenant) + "/" + pod;
  }
  std::string AskByHand(const Json& devices) {
    const std::string name = NewName("by-hand");
    cluster_->Call("POST", ClaimsPath("acme"),
                   {{"metadata", {{"name", name}}}, {"spec", {{"devices", devices}}}});
    cluster_->CreatePod("acme", name, rack_, {{"resourceClaimName", name}}, 1);
    return PodsPath("acme") + "/" + name;
  }

  static Placement Placed(const std::string& pod) {
    std::optional<Placement> placement;
    if (Converges(
            [&] { return (placement = cluster_->PlacementOf(cluster_->Get(pod))).has_value(); }) &&
        placement) {
      return *placement;
    }
    throw std::runtime_error("not scheduled: " + cluster_->Get(pod).at("status").dump());
  }

  [[nodiscard]] static bool StaysPending(const std::string& pod) {
    Json state;
    return Converges([&] {
             state = cluster_->Get(pod);
             return LacksRoom(state) || state.at("spec").contains("nodeName");
           }) &&
           LacksRoom(state);
  }

  [[nodiscard]] static bool Publishes(const Node& node, const ::testing::Matcher<Names>& names) {
    return Converges([&] {
      const std::optional<Names> published = node.Published();
      return published && names.Matches(*published);
    });
  }

  // Prepares the claim, and checks that the container would get exactly the allocation's groups.
  static Prepared Start(Node& node, const Placement& placement) {
    Prepared prepared = node.Prepare(placement);
    if (!prepared.error.empty()) throw std::runtime_error(prepared.error);
    const v1::Allocation allocation = node.client().Get(IdOf(placement)).value();
    EXPECT_EQ(allocation.tenant(), placement.tenant);
    std::set<std::string> groups = {"/dev/vfio/vfio"};
    for (const v1::Device& device : allocation.devices()) {
      groups.insert(absl::StrCat("/dev/vfio/", device.iommu_group()));
      const std::string folder =
          absl::StrCat(node.daemon().machine().root(), "/sys/bus/pci/devices/", device.address());
      for (const std::string& name : ListDirectory(folder + "/vfio-dev")) {
        if (PathExists(absl::StrCat(node.daemon().machine().root(), "/dev/vfio/devices/", name)))
          groups.insert({"/dev/iommu", "/dev/vfio/devices/" + name});
      }
    }
    EXPECT_EQ(prepared.device_nodes, groups);
    EXPECT_OK(node.daemon().machine().StartVm(placement.tenant, prepared.Addresses()));
    return prepared;
  }

  static void End(Node& node, const Placement& placement) {
    EXPECT_EQ(node.Unprepare(placement), "");
    cluster_->DeletePod(placement);
  }

  static void ExpectUnused(Node& node) {
    EXPECT_THAT(node.client().List(), IsEmpty());
    EXPECT_THAT(node.ClaimFiles(), IsEmpty());
    EXPECT_THAT(node.daemon().machine().DifferencesFromBoot(), IsEmpty());
  }

  inline static std::unique_ptr<Cluster> cluster_;
  const std::string rack_ = NewName("rack");
  std::list<Node> nodes_;
};

}  // namespace gpupart::testing
