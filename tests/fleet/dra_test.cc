// The parts of the driver that need no cluster.

#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <tuple>

#include "gpupart/base/json.h"
#include "gpupart/kube/claim.h"
#include "gpupart/kube/offer.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

class Offer : public DaemonFixture {
 protected:
  kube::Offer Offered(uint32_t most_slices) const {
    return kube::OfferOf({client().Ask<v1::GetHostResponse>().value(),
                          client().Ask<v1::GetTopologyResponse>("with_slice_menus: true").value(),
                          client().Ask<v1::ListPartitionsResponse>().value(),
                          client().Ask<v1::ListAllocationsResponse>().value()},
                         most_slices);
  }

  Json Devices() const {
    return kube::PackOffer(Offered(0), {}).at(0).value("devices", Json::array());
  }

  static std::string BusOf(const Json& device) { return device.value("name", "").substr(9, 2); }

  // The buses of the GPUs that have each value of the attribute, as "10 20".
  std::vector<std::string> Groups(const std::string& attribute) const {
    std::map<Json, std::set<std::string>> members;
    for (const Json& device : Devices()) {
      const Json& attributes = device.at("attributes");
      if (attributes.contains(attribute)) members[attributes.at(attribute)].insert(BusOf(device));
    }
    std::vector<std::string> groups;
    groups.reserve(members.size());
    for (const auto& [value, buses] : members) groups.push_back(absl::StrJoin(buses, " "));
    std::ranges::sort(groups);
    return groups;
  }

  // The bus of the GPU of each place for a NIC.
  std::string NicPlaces() const {
    std::multiset<std::string> buses;
    for (const Json& device : Devices()) {
      if (device.at("attributes").at("kind").at("string") == "nic") buses.insert(BusOf(device));
    }
    return absl::StrJoin(buses, " ");
  }

  absl::Status AllocateWithNics(const std::string& id, const std::string& bus, int nics = 1) {
    return client()
        .Allocate(id, absl::StrCat("gpus {addresses: '", bus, ":00.0'} nics {per_gpu: ", nics, "}"))
        .status();
  }
};

TEST_F(Offer, GroupsGpusWithNoNvSwitchByNearnessAndNotByAddress) {
  Start(Edited(SmallPcieHost(), "0000:00:01.0 0604 8086:352a numa=0",
               "0000:00:01.0 0604 8086:352a numa=1"));
  EXPECT_THAT(Groups("partition1"), ElementsAre("10", "20", "30"));
  EXPECT_THAT(Groups("partition2"), ElementsAre("20 30"));
}

TEST_F(Offer, NeverGroupsTwoModels) {
  Start(Edited(SmallPcieHost(), "20:00.0 0302 10de:26b9", "20:00.0 0302 10de:2331"));
  EXPECT_THAT(Groups("partition2"), ElementsAre("10 30"));
}

TEST_F(Offer, NeverPartsAnIommuGroup) {
  Start(SourcePath("tests/support/hosts/two-gpus-in-one-group.pci"));
  EXPECT_THAT(Groups("partition1"), ElementsAre("41"));
  EXPECT_THAT(Groups("partition2"), ElementsAre("11 12"));
}

TEST_F(Offer, KeepsAnAddInCardOutOfTheBoardsPartitions) {
  Start(SmallBoard() + "0000:00:06.0 0604 8086:352a\n  0000:60:00.0 " + kL40s + "\n");
  EXPECT_THAT(Groups("partition1"), ElementsAre("10", "20", "30", "40", "60"));
  EXPECT_THAT(Groups("partition2"), ElementsAre("10 30", "20 40"));
  EXPECT_THAT(Groups("partition4"), ElementsAre("10 20 30 40"));
}

TEST_F(Offer, UsesOnlyTheFirstOfOverlappingPartitions) {
  Start(Edited(SmallBoard(), "partition 6 4\n", "partition 6 4\npartition 7 2,3\n"));
  EXPECT_THAT(Groups("partition2"), ElementsAre("10 30", "20 40"));
}

TEST_F(Offer, HasNoGpuOfABoardInVgpuMode) {
  Start(SmallVgpuBoard("mode=vgpu"), R"("fabric": {"mode": "vgpu"})");
  EXPECT_EQ(Devices(), Json::array());
}

TEST_F(Offer, HasAsManyPlacesForNicsAsTheDaemonFills) {
  Start("pcie-l40s");
  EXPECT_THAT(Groups("partition4"), ElementsAre("18 19 3a 3b", "9a 9b ba bb"));
  ASSERT_EQ(NicPlaces(), "18 3a 9a ba");
  EXPECT_OK(AllocateWithNics("k8s-claim-1", "18"));
  // This takes the NIC that 3a would have had.
  EXPECT_OK(AllocateWithNics("by-hand", "3b"));
  ASSERT_OK(client().Call("Cordon", R"(address: "9c:00.0")"));
  EXPECT_EQ(NicPlaces(), "18 ba");
  EXPECT_OK(AllocateWithNics("k8s-claim-2", "ba"));
  for (const char* bus : {"19", "3a", "9a"}) {
    EXPECT_THAT(AllocateWithNics("refused", bus), Fails(Reason::kNoCapacity, "NIC"));
  }
}

TEST_F(Offer, GivesAGpuOneVfOfEachCardOnItsSwitch) {
  Start(Edited(Edited(SwitchedHost(), "net=ib3", kTwoVfs), "net=ib4", kTwoVfs),
        R"("nics": {"hand_out": "vfs"}, "reserved": ["13:00.0", "17:00.0"])");
  EXPECT_EQ(NicPlaces(), "23 23 24 24");
  EXPECT_OK(AllocateWithNics("k8s-claim-1", "24", 2));
  EXPECT_EQ(NicPlaces(), "23 23 24 24");
  EXPECT_OK(AllocateWithNics("k8s-claim-2", "23", 2));
}

class OfferedSlices : public Offer, public ::testing::WithParamInterface<const char*> {};

// The limits are those of k8s.io/api's resource/v1/types.go.
TEST_P(OfferedSlices, FitTheLimitsOfEachReleaseOfKubernetes) {
  Start(GetParam());
  for (const uint32_t most : {8, 24}) {
    const kube::Offer offer = Offered(most);
    ASSERT_THAT(offer.counters, Not(IsEmpty()));
    for (const auto sets : {kube::Features::Sets::kWithDevices, kube::Features::Sets::kApart}) {
      size_t devices = 0;
      for (const Json& slice : kube::PackOffer(offer, {sets, /*taints=*/true})) {
        const Json own = slice.value("devices", Json::array());
        const Json shared = slice.value("sharedCounters", Json::array());
        const bool apart = sets == kube::Features::Sets::kApart;
        devices += own.size();
        EXPECT_LE(own.size(), apart ? 64 : 128);
        EXPECT_LE(shared.size(), !apart ? 1 : own.empty() ? 8 : 0);
        for (const Json& set : shared) EXPECT_LE(set.at("counters").size(), 32);
        for (const Json& device : own) {
          const std::string name = device.at("name");
          EXPECT_THAT(name, ::testing::MatchesRegex("[-a-z0-9]{1,63}"));
          EXPECT_EQ(kube::DeviceName::Parse(name).value_or(kube::DeviceName()).ToString(), name);
        }
      }
      EXPECT_EQ(devices, offer.devices.size());
    }
  }
}

TEST_P(OfferedSlices, AreRefusedByTheDaemonInNoSetThatTheCountersAllow) {
  Start(GetParam());
  const kube::Offer offer = Offered(8);
  const auto& [gpu, counters] = *offer.counters.begin();
  std::vector<kube::OfferedDevice> devices = offer.devices;
  std::erase_if(devices, [&gpu = gpu](const auto& each) {
    return each.name.address != gpu || each.takes.empty();
  });
  const auto topology = client().Ask<v1::GetTopologyResponse>("with_slice_menus: true").value();
  std::mt19937 random(1);
  size_t fullest = 0;
  for (int round = 0; round < 12; ++round) {
    std::ranges::shuffle(devices, random);
    kube::Counters spent;
    for (const kube::OfferedDevice& device : devices) {
      if (std::ranges::any_of(device.takes, [&, &counters = counters](const auto& each) {
            return spent[each.first] + each.second > counters.at(each.first);
          }))
        continue;
      for (const auto& [name, amount] : device.takes) spent[name] += amount;
      kube::Claim claim{.uid = device.name.ToString()};
      claim.devices = claim.slices = {{"any", device.name}};
      const auto request = device.name.IsSlice() ? kube::RequestForSlice(claim, 0, topology)
                                                 : kube::RequestFor(claim);
      ASSERT_OK(client().Call("Allocate", request.value().DebugString())) << claim.uid;
    }
    fullest = std::max(fullest, client().List().size());
    ASSERT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
  }
  EXPECT_GE(fullest, 4);
}

INSTANTIATE_TEST_SUITE_P(Profiles, OfferedSlices,
                         ::testing::Values("hgx-h100", "hgx-b200", "hgx-a100", "pcie-l40s"));

Json ClaimWith(const std::vector<std::string>& devices) {
  Json claim = Json::parse(R"({"metadata": {"namespace": "acme", "name": "vm", "uid": "1-2",
      "annotations": {"resource.kubernetes.io/pod-claim-name": "devices"}}})");
  Json& allocated = claim["status"]["allocation"]["devices"];
  allocated["config"][0]["opaque"]["driver"] = "example.org";
  for (const std::string& device : devices) {
    allocated["results"].push_back(
        {{"request", "any"}, {"driver", "gpupart.local"}, {"pool", "node"}, {"device", device}});
  }
  return claim;
}

absl::StatusOr<v1::AllocateRequest> RequestOf(const Json& object) {
  ASSIGN_OR_RETURN(const kube::Claim claim, kube::ParseClaim(object, "node"));
  return kube::RequestFor(claim);
}

constexpr char kFirst[] = "gpu-0000-19-00-0";
constexpr char kSecond[] = "gpu-10000-3b-00-0";
constexpr char kFirstsNic[] = "gpu-0000-19-00-0-nic-1";
constexpr char kSecondsNic[] = "gpu-10000-3b-00-0-nic-0";

TEST(Claim, GivesOneRequestInWhateverOrderItsDevicesCome) {
  for (const Json& claim : {ClaimWith({kFirst, kSecond, kFirstsNic, kSecondsNic}),
                            ClaimWith({kSecondsNic, kFirstsNic, kSecond, kFirst})}) {
    EXPECT_EQ(RequestOf(claim).value().ShortDebugString(),
              R"(allocation_id: "k8s-claim-1-2" tenant: "acme" gpus { addresses: "0000:19:00.0" )"
              R"(addresses: "10000:3b:00.0" } nics { per_gpu: 1 })");
  }
}

TEST(Claim, IsRefusedWithTheCause) {
  const auto refused = [](const char* text) { return Fails(Reason::kInvalidRequest, text); };
  const auto edited = [](const char* pointer, const Json& value) {
    Json claim = ClaimWith({kFirst});
    claim[Json::json_pointer(pointer)] = value;
    return RequestOf(claim);
  };
  EXPECT_THAT(RequestOf(ClaimWith({kFirstsNic})), refused("no GPU"));
  EXPECT_THAT(RequestOf(ClaimWith({kFirst, kSecondsNic})), refused("without that GPU"));
  EXPECT_THAT(RequestOf(ClaimWith({kFirst, kSecond, kFirstsNic})), refused("but 0 for"));
  EXPECT_THAT(RequestOf(ClaimWith({"gpu-19"})), refused("does not publish"));
  EXPECT_THAT(edited("/status", Json::object()), refused("allocated no device"));
  EXPECT_THAT(edited("/status/allocation/devices/results/0/adminAccess", true),
              refused("adminAccess"));
  // The tenant can write this one, and it becomes part of a mount's path.
  EXPECT_THAT(edited("/metadata/annotations/resource.kubernetes.io~1pod-claim-name", "../etc"),
              refused("not a Kubernetes name"));
}

TEST(Claim, IsRefusedIfARepairGaveItsAllocationOtherGpus) {
  v1::Allocation allocation;
  allocation.add_devices()->set_address("0000:1b:00.0");
  EXPECT_THAT(kube::FunctionsFor(kube::ParseClaim(ClaimWith({kFirst}), "node").value(), allocation),
              Fails(Reason::kInvalidRequest, "delete the pod"));
}

TEST(Claim, DamagedTextGivesAnErrorOrSafeNames) {
  const std::string sound = ClaimWith({kFirst, kFirstsNic, "switch-0000-83-00-0"}).dump();
  const std::vector<std::string> pieces = {"", "/", "..", "-", "0", "A", "\\u0000", "\":1,\"", "f"};
  std::mt19937 random(1);
  int accepted = 0;
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string text = sound;
    const size_t at = random() % text.size();
    const size_t length = random() % 4;
    text.replace(at, length, pieces[random() % pieces.size()]);
    const auto claim = kube::ParseClaim(Json::parse(text, nullptr, false), "node");
    ++(claim.ok() ? accepted : refused);
    if (!claim.ok()) continue;
    std::string names = claim->namespace_name + claim->name + claim->uid + claim->pod_claim_name;
    for (const kube::Claim::Device& device : claim->devices) {
      names += device.request;
      EXPECT_THAT(text, HasSubstr('"' + device.name.ToString() + '"'));
    }
    EXPECT_THAT(names, ::testing::MatchesRegex("[-.a-z0-9]+")) << text;
  }
  EXPECT_GT(accepted, 100);
  EXPECT_GT(refused, 100);
}

TEST(Driver, NamesTheOptionThatIsWrong) {
  const TempDir dir;
  const std::map<std::string, std::string> sound = {
      {"--node", "node"},
      {"--address", "unix:" + dir / "daemon.sock"},
      {"--api-server", "https://127.0.0.1:1"},
      {"--ca-file", dir.Write("ca", "an authority")},
      {"--token-file", dir.Write("token", "word\n")},
      {"--cdi-dir", dir / "cdi"},
      // This has no plugins_registry, so no run gets as far as connecting.
      {"--kubelet-dir", dir.path()}};
  for (const auto& [flag, value, exit_code, text] :
       std::vector<std::tuple<std::string, std::string, int, std::string>>{
           {"--node", "Node/1", 1, "not a node's name"},
           {"--node", "", 2, "--node"},
           {"--address", "127.0.0.1:1", 1, "give unix:PATH"},
           {"--api-server", "http://127.0.0.1:1", 1, "not an https URL"},
           {"--ca-file", dir / "missing", 1, "--ca-file"},
           {"--token-file", dir / "missing", 1, "--token-file"},
           {"--token-file", dir.Write("lines", "a\nb"), 1, "not a bearer token"},
           {"--interval", "0", 2, "--interval"},
           {"--interval", "nan", 2, "--interval"},
           {"--kubelet-dir", dir.path(), 1, "--root-dir"}}) {
    std::map<std::string, std::string> flags = sound;
    flags[flag] = value;
    std::vector<std::string> command = {BuildPath("bin/gpupart-dra")};
    for (const auto& [name, given] : flags) command.insert(command.end(), {name, given});
    const Finished result = RunProgram(command);
    EXPECT_EQ(result.exit_code, exit_code) << flag << " " << value;
    EXPECT_THAT(result.err, HasSubstr(text));
  }
}

}  // namespace
}  // namespace gpupart::testing
