// The driver between a real control plane and real daemons, with the tests as the kubelet.

#include <absl/strings/match.h>
#include <absl/time/clock.h>

#include <filesystem>
#include <tuple>

#include "fleet/kubernetes_fixture.h"
#include "gpupart/base/files.h"
#include "gpupart/base/json.h"
#include "gpupart/sim/health.h"
#include "support/boards.h"
#include "support/invariants.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

TEST_F(Kubernetes, ClaimsOfEachSizeAreScheduledPreparedAndReleased) {
  Node& node = AddNode("hgx-h100");
  std::vector<Placement> running;
  std::set<PciAddress> taken;
  // In PCI order, the second single would split the other half of the board.
  for (const size_t size : {1, 1, 2, 4}) {
    running.push_back(Placed(Ask(absl::StrCat("gpus-", size))));
    const Prepared prepared = Start(node, running.back());
    EXPECT_THAT(prepared.requests, SizeIs(size));
    const uint32_t partition = node.client().Get(IdOf(running.back())).value().partition_id();
    EXPECT_EQ(prepared.Addresses(), node.daemon().machine().PartitionGpus(partition));
    for (const PciAddress& gpu : prepared.Addresses()) EXPECT_TRUE(taken.insert(gpu).second);
    EXPECT_THAT(prepared.mounts,
                Contains("/var/run/kubernetes.io/dra-device-attributes/resourceclaimtemplates/"
                         "devices/gpu0/gpupart.local-metadata.json"));
  }
  EXPECT_THAT(BrokenInvariants(node.client(), node.daemon().machine()), IsEmpty());

  const std::string large = Ask("gpus-8", "zeta");
  EXPECT_TRUE(StaysPending(large));
  for (const Placement& placement : running) End(node, placement);
  const Placement whole = Placed(large);
  EXPECT_THAT(Start(node, whole).Addresses(), UnorderedElementsAreArray(taken));
  EXPECT_THAT(node.daemon().machine().ActivePartitions(), ElementsAre(0));
  End(node, whole);
  ExpectUnused(node);
}

TEST_F(Kubernetes, ASmallClaimGoesBesideAnotherAndLeavesTheFreedPartitionWhole) {
  Node& node = AddNode(SmallBoard());
  const Placement pair = Placed(Ask("gpus-2"));
  EXPECT_EQ(Start(node, pair).Addresses(), Pcis("20 40"));
  EXPECT_EQ(Start(node, Placed(Ask("gpus-1"))).Addresses(), Pcis("10"));
  End(node, pair);
  EXPECT_EQ(Start(node, Placed(Ask("gpus-1"))).Addresses(), Pcis("30"));
  EXPECT_EQ(Start(node, Placed(Ask("gpus-2"))).Addresses(), Pcis("20 40"));
}

TEST_F(Kubernetes, TheShippedScoringFillsOneNodeBeforeTheNext) {
  AddNode(SmallBoard());
  AddNode(SmallBoard());
  const std::string first = Placed(Ask("gpus-1")).node;
  EXPECT_EQ(Placed(Ask("gpus-1")).node, first);
  EXPECT_EQ(Placed(Ask("gpus-1")).node, first);
  EXPECT_NE(Placed(Ask("gpus-4")).node, first);
}

TEST_F(Kubernetes, EachNamespacesNicsJoinItsOwnPartition) {
  Node& node = AddNode("hgx-b200", kTenants);
  const sim::Machine machine = node.daemon().machine();
  std::vector<Placement> running;
  for (const auto& [tenant, claim, pkey] :
       {std::tuple("acme", "gpus-4-nics", 0x0101), std::tuple("zeta", "gpus-2-nics", 0x0102),
        std::tuple("acme", "gpus-1-nics", 0x0101), std::tuple("zeta", "gpus-1-nics", 0x0102)}) {
    running.push_back(Placed(Ask(claim, tenant)));
    const Prepared prepared = Start(node, running.back());
    const v1::Allocation allocation = node.client().Get(IdOf(running.back())).value();
    EXPECT_EQ(allocation.network().pkey(), pkey);
    ASSERT_EQ(std::ssize(prepared.requests), 2 * allocation.nic_pairs_size());
    for (int index = 0; index < allocation.nic_pairs_size(); ++index) {
      const v1::NicPair& pair = allocation.nic_pairs(index);
      EXPECT_EQ(prepared.requests.at(absl::StrCat("gpu", index)), Pcis(pair.gpu_address()));
      EXPECT_EQ(prepared.requests.at(absl::StrCat("nic", index)), Pcis(pair.nic_address()));
      EXPECT_THAT(machine.Pkeys(Pci(pair.nic_address())), ElementsAre(pkey));
    }
  }
  for (const Placement& placement : running) End(node, placement);

  const Placement whole = Placed(Ask("gpus-8-nics"));
  EXPECT_THAT(Start(node, whole).Addresses("nic"), SizeIs(8));
  End(node, whole);
  ExpectUnused(node);
}

TEST_F(Kubernetes, AClaimCannotChooseItsTenantOrKey) {
  Node& node = AddNode(TwoPairs(kIb), kTenants);
  Json devices = {{"requests", Json::array({Request("gpu"), Request("nic", "nic")})}};
  devices["config"][0]["opaque"] = {{"driver", "gpupart.local"},
                                    {"parameters", {{"tenant", "zeta"}, {"pkey", "0x0102"}}}};
  EXPECT_THAT(node.Prepare(Placed(AskByHand(devices))).error,
              HasSubstr("the namespace is the tenant"));
  ExpectUnused(node);
}

TEST_F(Kubernetes, ASetThatIsNoPartitionIsRefused) {
  Node& node = AddNode(SmallBoard());
  const Placement placement = Placed(AskByHand(
      {{"requests", Json::array({Request("a", "gpu", "10"), Request("b", "gpu", "20")})}}));
  EXPECT_THAT(node.Prepare(placement).error,
              AllOf(HasSubstr("NOT_A_PARTITION"), HasSubstr("0000:10:00.0, 0000:20:00.0")));
  ExpectUnused(node);
  End(node, placement);
}

TEST_F(Kubernetes, GpusThatTheSchedulerGivesOutAgainAreRefusedAndWithdrawnUntilFree) {
  Node& node = AddNode(SmallBoard());
  const Placement forced_out = Placed(Ask("gpus-2"));
  Start(node, forced_out);
  cluster_->DeletePod(forced_out);
  const Placement next = Placed(Ask("gpus-4", "zeta"));
  EXPECT_THAT(node.Prepare(next).error,
              AllOf(HasSubstr("DEVICE_ALLOCATED"), HasSubstr(IdOf(forced_out))));
  EXPECT_TRUE(Publishes(node, ElementsAre(Gpu("10"), Gpu("30"))));
  EXPECT_EQ(node.Unprepare(forced_out), "");
  EXPECT_THAT(Start(node, next).Addresses(), SizeIs(4));
  // Now the scheduler knows whose they are, so they stay.
  ASSERT_OK(node.client().Call("Cordon", R"(address: "10:00.0")"));
  EXPECT_TRUE(Publishes(node, SizeIs(3)));
}

TEST_F(Kubernetes, ANamedClaimCanHaveACountAlternativesAndAnotherDriversDevice) {
  Node& node = AddNode(SmallPcieHost());
  cluster_->Call("POST", absl::StrCat(kube::kResourceApi, "/deviceclasses"), Json::parse(R"({
      "metadata": {"name": "disk.example.org"},
      "spec": {"selectors": [{"cel": {"expression": "device.driver == 'example.org'"}}]}})"));
  Json slice = Json::parse(R"({"metadata": {"name": "disks"}, "spec": {"driver": "example.org",
      "pool": {"name": "disks", "resourceSliceCount": 1}, "devices": [{"name": "disk-0"}]}})");
  slice["spec"]["nodeName"] = node.name();
  cluster_->Call("POST", absl::StrCat(kube::kResourceApi, "/resourceslices"), slice);

  const Placement placement = Placed(AskByHand(Json::parse(R"({
      "requests": [
        {"name": "disk", "exactly": {"deviceClassName": "disk.example.org"}},
        {"name": "gpus", "firstAvailable": [
          {"name": "many", "deviceClassName": "gpu.gpupart.local", "count": 4},
          {"name": "few", "deviceClassName": "gpu.gpupart.local", "count": 3}]}],
      "config": [{"opaque": {"driver": "example.org", "parameters": {"size": 1}}}]})")));
  const Prepared prepared = Start(node, placement);
  EXPECT_THAT(prepared.Addresses(), UnorderedElementsAreArray(Pcis("10 20 30")));
  EXPECT_THAT(prepared.mounts,
              ElementsAre("/var/run/kubernetes.io/dra-device-attributes/resourceclaims/" +
                          placement.claim + "/gpus/gpupart.local-metadata.json"));
}

TEST_F(Kubernetes, TheSameTemplatesServeAHostWithNoNvSwitch) {
  Node& node = AddNode(SwitchedHost());
  EXPECT_EQ(Start(node, Placed(Ask("gpus-1-nics"))).Addresses(), Pcis("13 14"));
  EXPECT_EQ(Start(node, Placed(Ask("gpus-2"))).Addresses(), Pcis("23 24"));
  EXPECT_TRUE(StaysPending(Ask("gpus-2")));
}

TEST_F(Kubernetes, WithoutSharedCountersOnlyWholeGpusAreOffered) {
  Node& node = AddNode(TwoGpus(kH100));
  EXPECT_EQ(node.Published(), (Names{Gpu("10"), Gpu("20")}));
  EXPECT_THAT(node.driver().Stderr(), HasSubstr("only whole GPUs are offered"));
  EXPECT_TRUE(StaysPending(Ask("mig-1g-10gb")));
}

TEST_F(Kubernetes, AContainerGetsItsPartitionOnTheHostsDriver) {
  Node& node = AddNode("hgx-h100");
  for (const size_t size : {1, 2, 4, 8}) {
    const Placement placement = Placed(Ask(absl::StrCat("container-gpus-", size)));
    const Prepared prepared = node.Prepare(placement);
    ASSERT_EQ(prepared.error, "");
    EXPECT_THAT(prepared.device_nodes, AllOf(SizeIs(size + 2), Contains("/dev/nvidiactl")));
    EXPECT_EQ(node.client().Get(IdOf(placement))->kind(), v1::ALLOCATION_KIND_CONTAINER);
    EXPECT_THAT(BrokenInvariants(node.client(), node.daemon().machine()), IsEmpty());
    End(node, placement);
  }
  const Placement mixed =
      Placed(AskByHand({{"requests", Json::array({Request("a"), Request("b", "container-gpu")})}}));
  EXPECT_THAT(node.Prepare(mixed).error, HasSubstr("make two claims"));
  ExpectUnused(node);
}

TEST_F(Kubernetes, ANicsSecondPortHasARequestOfItsOwnAndIommufdsNodesComeAlong) {
  Node& node =
      AddNode("iommufd on\n" + Edited(TwoPairs(kIb), "0000:11:00.0 ",
                                      absl::StrCat("0000:11:00.1 ", kIb, "\n      0000:11:00.0 ")),
              R"("reserved": ["20:00.0", "21:00.0"])");
  const Prepared prepared = node.Prepare(
      Placed(AskByHand({{"requests", Json::array({Request("gpu"), Request("port", "nic-port"),
                                                  Request("nic", "nic")})}})));
  ASSERT_EQ(prepared.error, "");
  EXPECT_EQ(prepared.Addresses(), Pcis("10 11 11:00.1"));
  EXPECT_THAT(prepared.device_nodes,
              ::testing::IsSupersetOf(
                  {"/dev/iommu", "/dev/vfio/devices/vfio0", "/dev/vfio/devices/vfio2"}));
}

TEST_F(Kubernetes, AWholeBoardGoesOnlyWithItsSwitches) {
  Node& node = AddNode("hgx-h100", R"("fabric": {"mode": "whole_board"})");
  ASSERT_OK(node.daemon().machine().SetFabricManager(sim::FabricManagerState::kStopped));
  EXPECT_TRUE(StaysPending(Ask("gpus-8")));
  Json gpus = Request("gpus");
  gpus["exactly"]["count"] = 8;
  const Placement without = Placed(AskByHand({{"requests", Json::array({gpus})}}));
  EXPECT_THAT(node.Prepare(without).error, HasSubstr("with its 4 switches, and the claim has 0"));
  ExpectUnused(node);
  End(node, without);

  const Prepared prepared = Start(node, Placed(Ask("whole-board")));
  EXPECT_THAT(prepared.Addresses("gpu"), SizeIs(8));
  EXPECT_EQ(prepared.Addresses("switch"), Pcis("83 84 85 86"));
}

TEST_F(Kubernetes, TheSliceComesBackAfterAWipeAndGoesWithItsNode) {
  Node& polling = AddNode(SmallBoard());
  // This one looks again only when it is given a reason.
  Node& told = AddNode(SmallBoard(), "", "3600");
  const Json before = cluster_->Get(SlicePath(polling.name()));
  for (const Node& node : nodes_) cluster_->Call("DELETE", SlicePath(node.name()), nullptr);
  told.Register();
  EXPECT_TRUE(Publishes(told, SizeIs(4)));
  ASSERT_TRUE(Publishes(polling, SizeIs(4)));
  const Json after = cluster_->Get(SlicePath(polling.name()));
  EXPECT_EQ(after.at("spec").at("devices"), before.at("spec").at("devices"));
  EXPECT_GT(after.at("/spec/pool/generation"_json_pointer),
            before.at("/spec/pool/generation"_json_pointer));

  cluster_->Call("DELETE", "/api/v1/nodes/" + told.name(), nullptr);
  EXPECT_TRUE(Converges([&] { return !told.Published(); }));
}

TEST_F(Kubernetes, ARestartOfTheDriverOrOfTheHostLosesNoClaim) {
  Node& node = AddNode(SmallBoard());
  const sim::Machine machine = node.daemon().machine();
  const Placement placement = Placed(Ask("gpus-2"));
  const Prepared first = Start(node, placement);
  {
    const auto vm = machine.StartVm("acme", first.Addresses()).value();
    machine.TakeOperations();
    node.StartDriver();
    EXPECT_EQ(node.Prepare(placement).requests, first.requests);
    EXPECT_THAT(machine.TakeOperations(), IsEmpty());
    EXPECT_TRUE(Publishes(node, SizeIs(4)));
    EXPECT_THAT(node.Unprepare(placement), HasSubstr("DEVICE_HELD"));
    EXPECT_THAT(node.ClaimFiles(), SizeIs(2));
  }

  node.daemon().Reboot();
  std::filesystem::remove_all(node.cdi_dir());
  node.StartDriver();
  EXPECT_EQ(Start(node, placement).requests, first.requests);

  cluster_->DeletePod(placement);
  node.StartDriver();
  EXPECT_EQ(node.Unprepare(placement), "");
  EXPECT_EQ(node.Unprepare(placement), "");
  ExpectUnused(node);
}

TEST_F(Kubernetes, AGpuThatItsReleaseQuarantinesIsWithdrawnBeforeTheNextClaim) {
  Node& node = AddNode(SmallBoard(), "", "3600");
  const Placement placement = Placed(Ask("gpus-4"));
  Start(node, placement);
  ASSERT_OK(
      node.daemon().machine().AddFault({{"reset", "0000:20:00.0"}, sim::Effect::kFail, 0, -1}));
  EXPECT_EQ(node.Unprepare(placement), "");
  EXPECT_EQ(node.Published(), (Names{Gpu("40"), Gpu("10"), Gpu("30")}));
  cluster_->DeletePod(placement);

  const std::string next = Ask("gpus-4");
  EXPECT_TRUE(StaysPending(next));
  ASSERT_OK(node.daemon().machine().ClearFaults());
  ASSERT_THAT(ResetQuarantined(node.client()), IsEmpty());
  node.Register();
  EXPECT_THAT(Start(node, Placed(next)).Addresses(), SizeIs(4));
}

TEST_F(Kubernetes, OnlyWhatAClaimHasOrCouldHaveIsPublished) {
  Node& node = AddNode(SmallBoard());
  const Client client = node.client();
  ASSERT_EQ(Start(node, Placed(Ask("gpus-1"))).Addresses(), Pcis("20"));
  ASSERT_OK(client.Allocate("by-hand", R"(gpus {addresses: "40:00.0"})"));
  EXPECT_TRUE(Publishes(node, ElementsAre(Gpu("10"), Gpu("30"), Gpu("20"))));
  ASSERT_OK(client.Call("Cordon", R"(address: "10:00.0")"));
  EXPECT_TRUE(Publishes(node, ElementsAre(Gpu("30"), Gpu("20"))));
  ASSERT_OK(sim::InjectXid(node.daemon().machine(), Pci("30"), 79));
  EXPECT_TRUE(Publishes(node, ElementsAre(Gpu("20"))));
  // Or else the next claim could be given it before the driver had noticed its release.
  ASSERT_OK(client.Call("Cordon", "host: true"));
  EXPECT_TRUE(Publishes(node, IsEmpty()));
}

TEST_F(Kubernetes, NothingIsOfferedWhileTheDaemonOrFabricManagerIsDown) {
  Node& node = AddNode(SmallBoard());
  const Placement placement = Placed(Ask("gpus-2"));
  ASSERT_EQ(node.daemon().Stop(), 0);
  EXPECT_TRUE(Publishes(node, IsEmpty()));
  EXPECT_THAT(node.Prepare(placement).error, HasSubstr("start gpupartd"));
  EXPECT_THAT(node.Unprepare(placement), HasSubstr("start gpupartd"));
  node.daemon().Start();
  ASSERT_TRUE(Publishes(node, SizeIs(4)));
  Start(node, placement);
  End(node, placement);

  ASSERT_OK(node.daemon().machine().SetFabricManager(sim::FabricManagerState::kStopped));
  EXPECT_TRUE(Publishes(node, IsEmpty()));
}

TEST_F(Kubernetes, WorkThatOutlastsTheKubeletsDeadlineIsPickedUpByItsNextTry) {
  Node& node = AddNode(SmallBoard());
  const Placement placement = Placed(Ask("gpus-1"));
  ASSERT_OK(node.daemon().machine().AddFault({{"reset"}, sim::Effect::kHang}));
  EXPECT_TRUE(Converges([&] {
    return absl::StrContains(node.Prepare(placement, std::chrono::seconds(1)).error,
                             "it carries on") &&
           !node.client().List().empty();
  }));
  EXPECT_THAT(node.ClaimFiles(), IsEmpty());
  ASSERT_OK(node.daemon().machine().ClearFaults());
  Start(node, placement);
  EXPECT_EQ(node.client().CountEvents("PREPARING"), 1);
}

TEST_F(Kubernetes, OnlyTheClaimThatTheKubeletMeansIsPrepared) {
  Node& node = AddNode(SmallPcieHost());
  const Placement placement = Placed(Ask("gpus-1"));
  Placement other = placement;
  other.claim_uid = "00000000-0000-0000-0000-000000000000";
  EXPECT_THAT(node.Prepare(other).error, HasSubstr("replaced by another"));
  other.claim = "gone";
  EXPECT_THAT(node.Prepare(other).error, HasSubstr("\"gone\" not found"));
  other.claim_uid = "..";
  EXPECT_THAT(node.Unprepare(other), HasSubstr("is not the namespace, name or UID"));
  EXPECT_THAT(AddNode(SmallPcieHost()).Prepare(placement).error, HasSubstr("does not publish"));
  for (Node& each : nodes_) ExpectUnused(each);
}

TEST_F(Kubernetes, TheDriversTokenAllowsLittleAndOnlyForItsOwnNode) {
  Node& node = AddNode(SmallPcieHost());
  Node& other = AddNode(SmallPcieHost());
  const kube::ApiClient as_driver =
      kube::ApiClient::Create({cluster_->server(), cluster_->ca_file(), node.token_file()}).value();
  const auto refusal = [&](const std::string& method, const std::string& path, const Json& body) {
    return std::string(
        as_driver.Call(method, path, body, absl::Now() + absl::Minutes(2)).status().message());
  };
  const auto rewrite = [&](const Node& whose) {
    const std::string path = SlicePath(whose.name());
    return refusal("PUT", path + "?dryRun=All", cluster_->Get(path));
  };
  // The API server takes up a policy a moment after it is applied.
  EXPECT_TRUE(Converges([&] { return absl::StrContains(rewrite(other), "only its own node's"); }));
  EXPECT_EQ(rewrite(node), "");
  EXPECT_THAT(refusal("DELETE", SlicePath(other.name()), nullptr), HasSubstr("HTTP 403"));
  EXPECT_THAT(refusal("GET", ClaimsPath("acme"), nullptr), HasSubstr("HTTP 403"));
  EXPECT_THAT(refusal("GET", PodsPath("acme"), nullptr), HasSubstr("HTTP 403"));
}

TEST_F(Kubernetes, TheTokenIsReadAfreshAndTheServerIsVerified) {
  Node& node = AddNode(SmallPcieHost());
  const Placement placement = Placed(Ask("gpus-1"));
  ASSERT_OK(ReplaceFile(node.token_file(), "expired"));
  EXPECT_THAT(node.Prepare(placement).error, HasSubstr("HTTP 401"));
  ASSERT_OK(ReplaceFile(node.token_file(), cluster_->DriverToken(node.name()) + "\r\n"));
  Start(node, placement);

  const TempDir dir;
  ASSERT_EQ(RunProgram({"openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj",
                        "/CN=another", "-keyout", dir / "key", "-out", dir / "ca"})
                .exit_code,
            0);
  const auto failure = [&](const std::string& server, const std::string& ca) {
    const kube::ApiClient api = kube::ApiClient::Create({server, ca, node.token_file()}).value();
    return api.Call("GET", "/version", nullptr, absl::Now() + absl::Minutes(2)).status().ToString();
  };
  EXPECT_EQ(failure(cluster_->server(), cluster_->ca_file()), "OK");
  EXPECT_THAT(failure(cluster_->server(), dir / "ca"), HasSubstr("SSL certificate problem"));
  EXPECT_THAT(failure("https://localhost:" + cluster_->port(), cluster_->ca_file()),
              HasSubstr("host name 'localhost'"));
}

TEST_F(Kubernetes, ASecondDriverLeavesTheFirstItsSockets) {
  Node& node = AddNode(SmallPcieHost());
  std::vector<std::string> command = node.DriverCommand();
  command.insert(command.end(), {"--node", node.name(), "--api-server", cluster_->server()});
  const Finished second = RunProgram(command);
  EXPECT_EQ(second.exit_code, 1);
  EXPECT_THAT(second.err, HasSubstr("another gpupart-dra serves"));
  node.Register();
}

// No KubeVirt is here to judge the rest of it.
TEST_F(Kubernetes, TheExampleVmNamesEachRequestOfItsTemplateOnce) {
  const Finished read =
      cluster_->Kubectl({"patch", "--local", "--type=merge", "--patch={}", "--output=json", "-f",
                         SourcePath("config/kubernetes/example-vm.yaml")});
  ASSERT_EQ(read.exit_code, 0) << read.err;
  const Json vm = Json::parse(read.out).at("/spec/template/spec"_json_pointer);
  const Json& claim = vm.at("resourceClaims").at(0);
  Names named;
  for (const char* list : {"gpus", "hostDevices"}) {
    for (const Json& device : vm.at("domain").at("devices").at(list)) {
      EXPECT_EQ(device.at("claimName"), claim.at("name"));
      named.push_back(device.at("requestName"));
    }
  }
  const Json source =
      cluster_->Get(absl::StrCat(kube::kResourceApi, "/namespaces/acme/resourceclaimtemplates/",
                                 claim.value("resourceClaimTemplateName", "")));
  Names requests;
  for (const Json& request : source.at("/spec/spec/devices/requests"_json_pointer)) {
    requests.push_back(request.at("name"));
  }
  EXPECT_EQ(named, requests);
}

}  // namespace
}  // namespace gpupart::testing
