// Labels, filters, pages, placement wishes, drains and the details of errors.

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <unistd.h>

#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using ::testing::Pair;

class ControlPlaneTest : public DaemonFixture {
 protected:
  static std::string Label(const std::string& key, const std::string& value,
                           const std::string& field = "labels") {
    return absl::StrCat(" ", field, " {key: '", key, "' value: '", value, "'} ");
  }

  static std::string Text(const google::protobuf::Map<std::string, std::string>& labels) {
    return absl::StrJoin(std::map<std::string, std::string>(labels.begin(), labels.end()), " ",
                         absl::PairFormatter("="));
  }

  absl::StatusOr<v1::Allocation> Update(const std::string& id, const std::string& rest) {
    ASSIGN_OR_RETURN(const auto response, client().Ask<v1::UpdateAllocationResponse>(
                                              "allocation_id: '" + id + "' " + rest));
    return response.allocation();
  }

  std::string Listed(const std::string& request) {
    std::string ids;
    const auto list = client().Ask<v1::ListAllocationsResponse>(request).value();
    for (const v1::Allocation& each : list.allocations()) ids += each.allocation_id();
    return ids;
  }

  // Each as "id:TYPE:labels".
  std::vector<std::string> Watched(const std::string& filter) {
    std::vector<std::string> seen;
    EXPECT_OK(client().Watch(
        "after_sequence: 0 stop_at_end: true " + filter, [&](const v1::WatchEventsResponse& each) {
          EXPECT_EQ(each.missed(), 0);
          seen.push_back(absl::StrCat(each.event().allocation_id(), ":", each.event().type(), ":",
                                      Text(each.event().labels())));
          return true;
        }));
    return seen;
  }
};

TEST_F(ControlPlaneTest, LabelsChangeOutlastACrashAndReachEventsAndUsage) {
  Start(SmallBoard());
  const std::string request =
      "gpus {count: 1}" + Label("order", "17") + Label("project", "bl\u00e5, x=y");
  ASSERT_OK(client().Allocate("a", request));
  EXPECT_THAT(client().Allocate("a", 1), Fails(Reason::kAllocationExists, ""));
  for (int repeat = 0; repeat < 2; ++repeat)
    ASSERT_OK(Update("a", Label("order", "18", "set_labels") + "remove_labels: 'project'"));
  daemon_->Kill();
  Restart();
  EXPECT_EQ(Text(client().Allocate("a", request)->labels()), "order=18");
  EXPECT_EQ(Text(client().Ask<v1::ExportAllocationResponse>("allocation_id: 'a'")->plan().labels()),
            "order=18");
  ASSERT_OK(client().Release("a"));
  EXPECT_THAT(Watched("types: ['READY', 'updated', 'RELEASED']"),
              ElementsAre("a:READY:order=17 project=bl\u00e5, x=y", "a:UPDATED:order=18",
                          "a:RELEASED:order=18"));
  EXPECT_EQ(Text(client().Ask<v1::ListUsageResponse>()->records(0).labels()), "order=18");
}

TEST_F(ControlPlaneTest, LabelsHaveLimitsAndARefusedUpdateChangesNothing) {
  Start(SmallBoard());
  std::string most;
  for (int index = 0; index < 64; ++index)
    most += Label(absl::StrFormat("%064d", index), std::string(64, 'v'));
  ASSERT_OK(client().Allocate("a", "gpus {count: 1}" + most));
  EXPECT_THAT(Update("a", Label("k", "", "set_labels")),
              Fails(Reason::kInvalidRequest, "65 labels"));
  EXPECT_THAT(Update("a", Label(std::string(64, '0'), std::string(65, 'v'), "set_labels")),
              Fails(Reason::kInvalidRequest, "8193 bytes"));
  EXPECT_THAT(Update("a", "remove_labels: '" + std::string(64, '0') + "' ttl {seconds: 1}"),
              Fails(Reason::kTtlEnded, "release"));
  EXPECT_EQ(client().Get("a")->labels_size(), 64);
  for (const std::string& bad :
       {Label("", "v"), Label("a=b", "v"), Label("a\\n", "v"), Label("k", "\\x1b"),
        Label(std::string(129, 'k'), ""), Label("k", std::string(257, 'v'))})
    EXPECT_THAT(client().Allocate("b", "gpus {count: 1}" + bad),
                Fails(Reason::kInvalidRequest, "the label"))
        << bad;
}

TEST_F(ControlPlaneTest, AChangeCanDependOnLabels) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("a", "gpus {count: 1}" + Label("owner", "x")));
  const std::string take_over =
      Label("owner", "x", "if_labels") + Label("owner", "y", "set_labels");
  EXPECT_OK(Update("a", take_over));
  EXPECT_THAT(Update("a", take_over), Fails(Reason::kLabelsDiffer, ""));
  EXPECT_FALSE(client().Release("a", Label("owner", "x", "if_labels"))->released());
  EXPECT_TRUE(client().Release("a", Label("owner", "y", "if_labels"))->released());
}

TEST_F(ControlPlaneTest, ListsAndEventsAreFiltered) {
  Start(SmallBoard());
  ASSERT_OK(
      client().Allocate("a", "gpus {count: 1} tenant: 'x'" + Label("k", "1") + Label("l", "")));
  ASSERT_OK(client().Allocate("b", "gpus {count: 1} tenant: 'y'" + Label("k", "1")));
  const v1::Device gpu = client().Allocate("c", "gpus {count: 1} tenant: 'x'")->devices(0);
  EXPECT_EQ(Listed("tenant: 'x'"), "ac");
  EXPECT_EQ(Listed(Label("k", "1")), "ab");
  EXPECT_EQ(Listed(Label("l", "")), "a");
  EXPECT_EQ(Listed("tenant: 'y'" + Label("k", "2")), "");
  EXPECT_THAT(Watched("allocation_id: 'b'"), ElementsAre("b:PREPARING:k=1", "b:READY:k=1"));
  EXPECT_THAT(Watched("tenant: 'x' types: 'READY'"), ElementsAre("a:READY:k=1 l=", "c:READY:"));
  for (const std::string& name : {gpu.address(), gpu.uuid()})
    EXPECT_THAT(Watched("device: '" + name + "'"), ElementsAre("c:PREPARING:", "c:READY:"));
  EXPECT_THAT(client().Watch("device: 'nothing'", nullptr), Fails(Reason::kUnknownDevice, "UUID"));
}

TEST_F(ControlPlaneTest, AListGrowsLinearlyAndHasPages) {
  Start("pcie-l40s");
  v1::Offer most;
  for (const v1::Host host = client().Host(); const v1::Offer& offer : host.offers()) {
    if (offer.free() > most.free()) most = offer;
  }
  ASSERT_GE(most.free(), 144);
  size_t bytes_of_half = 0;
  for (uint32_t index = 0; index < most.free(); ++index) {
    if (index == most.free() / 2)
      bytes_of_half = client().Ask<v1::ListAllocationsResponse>()->ByteSizeLong();
    ASSERT_OK(
        client().Allocate(absl::StrFormat("%0128d", index), "vgpu {type: '" + most.type() + "'}"));
  }
  const auto all = client().Ask<v1::ListAllocationsResponse>().value();
  std::cout << most.free() << " slices: " << all.ByteSizeLong() << " bytes\n";
  EXPECT_LT(all.ByteSizeLong(), bytes_of_half * 2.1);
  const v1::Shared cut = *all.allocations(0).shared().rbegin();
  const v1::Shared whole = *client().Get(all.allocations(0).allocation_id())->shared().rbegin();
  EXPECT_EQ(cut.allocation_ids_size(), 8);
  EXPECT_EQ(cut.allocation_count(), whole.allocation_ids_size());

  // The allocation that a token names may have gone.
  std::string paged;
  std::string token;
  do {
    const auto page =
        client()
            .Ask<v1::ListAllocationsResponse>("page_size: 50 page_token: '" + token + "'")
            .value();
    ASSERT_LE(page.allocations_size(), 50);
    for (const v1::Allocation& each : page.allocations()) paged += each.allocation_id();
    ASSERT_OK(client().Release(page.allocations().rbegin()->allocation_id()));
    token = page.next_page_token();
  } while (!token.empty());
  EXPECT_EQ(paged, absl::StrJoin(all.allocations(), "", [](std::string* out, const auto& each) {
              *out += each.allocation_id();
            }));
  EXPECT_THAT(client().Call("ListAllocations", "page_token: 'x'"),
              Fails(Reason::kInvalidRequest, "page_token"));
}

TEST_F(ControlPlaneTest, ATtlIsExtendedShortenedOrRemoved) {
  Start(SmallBoard());
  const v1::Allocation first =
      client().Allocate("a", "gpus {count: 1} ttl {seconds: 1000} generation: 2").value();
  EXPECT_GE(Update("a", "ttl {seconds: 3000}")->expire_time().seconds(),
            first.expire_time().seconds() + 1999);
  EXPECT_THAT(Update("a", "remove_ttl: true generation: 1"), Fails(Reason::kStaleGeneration, ""));
  for (int repeat = 0; repeat < 2; ++repeat)
    EXPECT_FALSE(Update("a", "remove_ttl: true")->has_expire_time());
  EXPECT_THAT(Update("a", "ttl {seconds: 1}"), Fails(Reason::kTtlEnded, ""));

  ASSERT_OK(StartUsing(
      machine(), client().Allocate("used", "gpus {count: 1} ttl {seconds: 1000}").value(), "t"));
  EXPECT_THAT(Update("used", "ttl {nanos: 1000000}"), Fails(Reason::kTtlEnded, ""));
  ASSERT_OK(client().Allocate("b", "gpus {count: 1} ttl {seconds: 1000}" + Label("k", "v")));
  ASSERT_OK(Update("b", "ttl {nanos: 1000000}"));
  ASSERT_TRUE(Eventually([&] { return client().CountEvents("EXPIRED") > 0; }));
  EXPECT_THAT(Watched("types: 'EXPIRED'"), ElementsAre("b:EXPIRED:k=v"));
}

TEST_F(ControlPlaneTest, ARequestGetsItsNumaNodeOrNothing) {
  Start("hgx-h100");
  for (const char* what :
       {"gpus {count: 2}", "mig {profile: '3g.40gb'}", "need {memory_mib: 70000}"}) {
    for (const int node : {0, 1}) {
      const v1::Allocation made =
          client().Allocate("a", absl::StrCat(what, " numa_node: ", node)).value();
      for (const v1::Device& device : made.devices()) EXPECT_EQ(device.numa_node(), node) << what;
      ASSERT_OK(client().Release("a"));
    }
  }
  ASSERT_OK(client().Allocate("a", "gpus {count: 4} numa_node: 1"));
  EXPECT_THAT(client().Allocate("b", "gpus {count: 1} numa_node: 1"),
              Fails(Reason::kNoCapacity, "NUMA node 1"));
  EXPECT_THAT(client().Allocate("b", "gpus {count: 1} numa_node: 7"),
              Fails(Reason::kNoMatchingGpu, "one of: 0, 1"));
  EXPECT_THAT(client().Allocate("b", "gpus {addresses: '19:00.0'} numa_node: 1"),
              Fails(Reason::kNoMatchingGpu, "NUMA"));
}

TEST_F(ControlPlaneTest, ErrorsNameTheDeviceTheHolderAndTheAllocation) {
  Start(SmallPcieHost());
  const auto gpu = Pair("device", "0000:20:00.0");
  const auto pid = Pair("holder_pid", absl::StrCat(getpid()));
  const auto has = [](const auto& result, const auto&... details) {
    EXPECT_THAT(DetailsOf(StatusOf(result)), ::testing::AllOf(::testing::Contains(details)...))
        << StatusOf(result);
  };
  const std::string named = "gpus {addresses: '20:00.0'}";
  {
    const auto program = machine().OpenOnHost(Pci("20")).value();
    has(client().Allocate("a", named), gpu, pid, Pair("allocation_id", "a"),
        Pair("holder", Not("")));
  }
  const auto vm = StartUsing(machine(), client().Allocate("a", named).value(), "t").value();
  has(client().Release("a"), gpu, pid, Pair("allocation_id", "a"));
  has(client().Allocate("b", named), gpu, Pair("holder_allocation_id", "a"),
      Pair("allocation_id", "b"));
  has(client().Call("ResetDevice", "address: '20:00.0'"), gpu, Pair("holder_allocation_id", "a"));
  has(client().Get("none"), Pair("allocation_id", "none"));
  Inject("unbind", "30", sim::Effect::kFail, -1);
  has(client().Allocate("c", "gpus {count: 2}"), Pair("device", "0000:30:00.0"));
}

TEST_F(ControlPlaneTest, ADrainCordonsOnceAndSaysWhoCanMoveLive) {
  Start(TwoGpus(absl::StrCat(kL40s, "vgpu=vendor")));
  ASSERT_OK(client().Allocate("slice", "vgpu {type: 'L40S-12Q'} tenant: 'x'"));
  ASSERT_OK(client().Allocate("whole", 1));
  EXPECT_FALSE(client().Ask<v1::DrainHostResponse>("validate_only: true")->cordoned());
  ASSERT_OK(client().Call("DrainHost", "reason: 'fans'"));
  daemon_->Kill();
  Restart();
  const auto state = client().Ask<v1::DrainHostResponse>().value();
  EXPECT_EQ(client().Host().cordon_reason(), "fans");
  EXPECT_EQ(client().CountEvents("CORDONED"), 1);
  ASSERT_EQ(state.occupants_size(), 2);
  EXPECT_TRUE(state.occupants(0).live());
  EXPECT_THAT(state.occupants(1).cold_reason(), HasSubstr("whole GPU"));
  for (const char* id : {"slice", "whole"}) {
    EXPECT_FALSE(client().Ask<v1::DrainHostResponse>()->empty());
    ASSERT_OK(client().Release(id));
  }
  EXPECT_TRUE(client().Ask<v1::DrainHostResponse>()->empty());
}

TEST_F(ControlPlaneTest, AHostWithSomeoneElsesVmIsNotEmpty) {
  Start(SmallPcieHost());
  BindByHand("10");
  const auto vm = machine().StartVm("foreign", {Pci("10")}).value();
  const auto state = client().Ask<v1::DrainHostResponse>().value();
  EXPECT_FALSE(state.empty());
  EXPECT_EQ(state.foreign_devices_size(), 1);
}

}  // namespace
}  // namespace gpupart::testing
