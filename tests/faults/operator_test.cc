// Foreign use and Adopt, cordons, ResetDevice and the event stream.

#include "gpupart/base/log.h"
#include "gpupart/host/state_file.h"
#include "gpupart/store/store.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using Operator = DaemonFixture;

TEST_F(Operator, AForeignVmIsReportedLeftAloneAndAdoptedWithNoChange) {
  Start(SmallBoard());
  ASSERT_OK(machine().SetPartitionActive(2, true));
  BindByHand("10");
  BindByHand("30");
  auto vm = machine().StartVm("theirs", Pcis("10 30"));
  ASSERT_OK(vm);
  machine().TakeOperations();

  EXPECT_THAT(client().Allocate("x", 4), Fails(Reason::kNoCapacity, "someone else activated"));
  EXPECT_THAT(client().Call("ResetDevice", "address: '10:00.0'"),
              Fails(Reason::kDeviceUnavailable, ""));
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_FOREIGN);
  EXPECT_TRUE(Eventually([&] { return client().CountEvents("FOREIGN_USE") == 2; }));
  EXPECT_THAT(client().Call("Adopt", "allocation_id: 'vm' addresses: '10:00.0'"),
              Fails(Reason::kNotAdoptable, "partition 2"));
  EXPECT_THAT(client().Call("Adopt", "allocation_id: 'vm' partition_id: 1"),
              Fails(Reason::kNotAdoptable, "allocate them"));
  for (int repeat = 0; repeat < 2; ++repeat) {
    ASSERT_OK(client().Call("Adopt", "allocation_id: 'vm' addresses: ['10:00.0', '30:00.0']"));
  }
  EXPECT_EQ(client().Get("vm")->partition_id(), 2);
  EXPECT_THAT(client().Call("Adopt", "allocation_id: 'again' partition_id: 2"),
              Fails(Reason::kDeviceAllocated, "vm"));
  EXPECT_THAT(client().Release("vm"), Fails(Reason::kDeviceHeld, ""));
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());

  vm->clear();
  ASSERT_OK(client().Release("vm"));
  EXPECT_EQ(machine().Driver(Pci("10")), "nvidia");
  EXPECT_THAT(machine().ActivePartitions(), IsEmpty());
  EXPECT_OK(client().Allocate("next", 4));
}

TEST_F(Operator, OnAFirstStartIdleGpusOnVfioAreForeignUnlessTheConfigFreesThem) {
  Build(SmallPcieHost());
  BindByHand("10");
  BindByHand("20");
  const auto vm = machine().StartVm("theirs", Pcis("20"));
  Restart();
  EXPECT_EQ(client().Host().gpus().foreign(), 2);
  EXPECT_THAT(client().Allocate("vm", 2), Fails(Reason::kNoCapacity, "a stopped VM may own it"));
  ASSERT_EQ(daemon_->Stop(), 0);
  daemon_->SetConfig(R"("vfio": {"idle_gpus_are_free": true})");
  Restart();
  EXPECT_EQ(client().Device("20").state(), v1::DEVICE_STATE_FOREIGN);
  EXPECT_EQ(GpusOf(client().Allocate("vm", 2).value()), Pcis("10 30"));
}

TEST_F(Operator, AnAdoptedStoppedVmGetsItsPartitionActivated) {
  Start(SmallBoard());
  BindByHand("20");
  BindByHand("40");
  EXPECT_THAT(client().Call("Adopt", "allocation_id: 'vm' partition_id: 1"),
              Fails(Reason::kNotAdoptable, "0000:20:00.1"));
  BindByHand("20:00.1");
  ASSERT_OK(client().Call("Adopt", "allocation_id: 'vm' partition_id: 1"));
  ASSERT_TRUE(GetsConditions("vm", ""));
  EXPECT_THAT(machine().ActivePartitions(), ElementsAre(1));
}

TEST_F(Operator, AnAdoptedA100GetsItsResetsBack) {
  Start(SmallBoard("ampere"));
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 5}"));
  ASSERT_EQ(daemon_->Stop(), 0);
  ASSERT_EQ(unlink((daemon_->state_dir() + "/state.db").c_str()), 0);
  Restart();
  ASSERT_OK(client().Call("Adopt", "allocation_id: 'vm' partition_id: 5"));
  ASSERT_OK(machine().StartVm("acme", Pcis("10")));
  EXPECT_THAT(client().Release("vm")->quarantined_devices(), IsEmpty());
  EXPECT_EQ(machine().Driver(Pci("10")), "nvidia");
}

TEST_F(Operator, AForeignPartitionOnHostDriversIsAdoptedAsFabricOnly) {
  Start(SmallBoard());
  ASSERT_OK(machine().SetPartitionActive(1, true));
  ASSERT_OK(client().Call("Adopt", "allocation_id: 'p' partition_id: 1"));
  EXPECT_EQ(client().Get("p")->kind(), v1::ALLOCATION_KIND_FABRIC_ONLY);
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(Operator, CordonsStopNewAllocationsOnlyAndSurviveARestart) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", 1));
  ASSERT_OK(client().Call("Cordon", "address: '10:00.0'"));
  ASSERT_OK(client().Call("Cordon", "address: '20:00.0' reason: 'fan'"));
  ASSERT_OK(client().Call("Cordon", "host: true reason: 'firmware'"));
  EXPECT_THAT(client().Call("Cordon", "address: 'ee:00.0'"), Fails(Reason::kUnknownDevice, ""));
  EXPECT_THAT(client().Call("Cordon", ""), Fails(Reason::kInvalidRequest, "no target"));
  daemon_->Reboot();
  ASSERT_TRUE(Settles());
  EXPECT_OK(client().Allocate("vm", 1));
  EXPECT_THAT(client().Allocate("other", 1), Fails(Reason::kHostCordoned, "firmware"));
  EXPECT_EQ(client().Host().capacity(0).free(), 0);
  ASSERT_OK(client().Call("Uncordon", "host: true"));
  EXPECT_EQ(GpusOf(client().Allocate("other", 1).value()), Pcis("30"));
  EXPECT_THAT(client().Allocate("third", 1), Fails(Reason::kNoCapacity, "cordoned: \"fan\""));
  ASSERT_OK(client().Call("Uncordon", "address: '20:00.0'"));
  EXPECT_OK(client().Allocate("third", 1));
}

TEST_F(Operator, ResetDeviceTakesAFreeGpuThroughACycle) {
  for (const char* generation : {"hopper", "ampere"}) {
    Start(SmallBoard(generation));
    const auto response = client().Ask<v1::ResetDeviceResponse>("address: '20:00.0'");
    ASSERT_OK(response);
    ASSERT_EQ(response->devices_size(), 2);
    EXPECT_EQ(response->devices(0).reset_method(), "flr");
    EXPECT_EQ(response->devices(0).state(), v1::DEVICE_STATE_FREE);
    EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
  }
}

TEST_F(Operator, EventsAreNumberedAndResumableAcrossRestarts) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", 1));
  daemon_->Kill();
  Restart();
  std::vector<std::string> seen;
  auto watcher = InBackground([&] {
    return client().Watch("after_sequence: 1", [&](const v1::WatchEventsResponse& message) {
      seen.push_back(absl::StrCat(message.event().sequence(), " ", message.event().type(), " ",
                                  message.event().allocation_id(), " ", message.missed()));
      return message.event().type() != "RELEASED";
    });
  });
  ASSERT_OK(client().Release("vm"));
  ASSERT_OK(watcher.get());
  EXPECT_THAT(seen, ElementsAre("2 READY vm 0", "3 RELEASING vm 0", "4 RELEASED vm 0"));
  EXPECT_THAT(client().Watch("after_sequence: 99", nullptr),
              Fails(Reason::kInvalidRequest, "is 4"));
}

TEST_F(Operator, AReaderThatStopsReadingStallsNothingAndLearnsWhatItMissed) {
  Build(SmallPcieHost());
  {
    // Far more than gRPC's buffers hold.
    const auto store = OpenState(daemon_->state_dir(), "a simulated host").value();
    gpupart::SetLogLevel(LogLevel::kError);
    const Event filler{.type = "CORDONED", .message = std::string(2000, 'x')};
    ASSERT_OK(store->Commit({.events = std::vector<Event>(kMaxEvents + 7, filler)}));
  }
  Restart();
  std::promise<uint64_t> missed;
  std::promise<void> resume;
  [[maybe_unused]] auto watcher = InBackground([&] {
    return client().Watch("after_sequence: 0", [&](const v1::WatchEventsResponse& message) {
      missed.set_value(message.missed());
      resume.get_future().wait();
      return false;
    });
  });
  EXPECT_EQ(missed.get_future().get(), 7);
  EXPECT_OK(client().Allocate("vm", 1));
  EXPECT_OK(client().Release("vm"));
  EXPECT_EQ(daemon_->Stop(), 0);
  resume.set_value();
}

}  // namespace
}  // namespace gpupart::testing
