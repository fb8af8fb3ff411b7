// A full disk, and state files that are damaged, newer or from an earlier release.

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <sys/resource.h>

#include <filesystem>

#include "gpupart/base/files.h"
#include "gpupart/sim/health.h"
#include "gpupart/sim/settings.h"
#include "gpupart/store/database.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

class StateFault : public DaemonFixture {
 protected:
  std::string StateFile() const { return daemon_->state_dir() + "/state.db"; }

  // Lets the daemon's files grow no further, as on a full disk, with no need to mount one.
  void FillDisk(bool full) {
    const rlimit limit{full ? std::filesystem::file_size(StateFile() + "-wal") : RLIM_INFINITY,
                       RLIM_INFINITY};
    ASSERT_EQ(prlimit(daemon_->process().pid(), RLIMIT_FSIZE, &limit, nullptr), 0);
  }

  void ExpectRefusalThatLeavesTheFile(const std::string& words) {
    const std::string before = ReadFile(StateFile()).value();
    machine().TakeOperations();
    ASSERT_FALSE(daemon_->TryStart());
    EXPECT_EQ(daemon_->process().Wait(), 1);
    EXPECT_THAT(daemon_->Log(), HasSubstr(words));
    EXPECT_TRUE(ReadFile(StateFile()).value() == before);
    EXPECT_THAT(machine().TakeOperations(), IsEmpty());
  }
};

TEST_F(StateFault, OnAFullDiskCallsFailBeforeAnyHardwareChanges) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", 2));
  machine().TakeOperations();
  FillDisk(true);
  EXPECT_THAT(client().Allocate("other", 2), Fails(Reason::kStateUnwritable, "make room"));
  EXPECT_THAT(client().Release("vm"), Fails(Reason::kStateUnwritable, "make room"));
  EXPECT_THAT(client().Call("ResetDevice", "address: '10:00.0'"),
              Fails(Reason::kStateUnwritable, ""));
  EXPECT_THAT(client().Call("Cordon", "host: true"), Fails(Reason::kStateUnwritable, ""));
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
  ASSERT_EQ(client().List().size(), 1);
  EXPECT_EQ(client().Get("vm")->state(), v1::ALLOCATION_STATE_READY);
  EXPECT_EQ(client().Host().gpus().free(), 2);
  FillDisk(false);
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(StateFault, ADiskThatFillsHalfwayAcknowledgesNothingAndLeaksNothing) {
  Start(SmallBoard());
  Inject("activate", "", sim::Effect::kHang);
  auto allocate = InBackground([&] { return client().Allocate("vm", 2); });
  ASSERT_TRUE(Reaches("activate"));
  FillDisk(true);
  ASSERT_OK(machine().ClearFaults());
  EXPECT_THAT(allocate.get(), Fails(Reason::kStateUnwritable, ""));
  EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
  FillDisk(false);
  EXPECT_TRUE(Eventually([&] { return client().List().empty(); }));
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(StateFault, ADamagedFileIsRefusedAndNeverReplaced) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", 2));
  ASSERT_EQ(daemon_->Stop(), 0);
  const std::string good = ReadFile(StateFile()).value();
  const std::vector<std::string> damaged = {
      "", "not a database", good.substr(0, good.size() / 2),
      std::string(good).replace(4096, 100, 100, '\xff'),
      absl::StrReplaceAll(good, {{"activate_partition", "activate_partitioX"}})};
  for (const std::string& content : damaged) {
    ASSERT_OK(ReplaceFile(StateFile(), content));
    ExpectRefusalThatLeavesTheFile("is damaged");
  }
  ASSERT_OK(ReplaceFile(StateFile(), good));
  Restart();
  EXPECT_OK(client().Get("vm"));
}

TEST_F(StateFault, AFileFromANewerReleaseIsRefused) {
  Start(SmallBoard());
  ASSERT_EQ(daemon_->Stop(), 0);
  ASSERT_OK(Database::Open(StateFile())->RunScript("PRAGMA user_version = 999"));
  ExpectRefusalThatLeavesTheFile("format version 999");
}

TEST_F(StateFault, IfTheFileIsLostTenantsGpusAreForeignRatherThanFree) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", 2));
  ASSERT_EQ(daemon_->Stop(), 0);
  std::filesystem::remove(StateFile());
  Restart();
  EXPECT_EQ(client().Host().gpus().foreign(), 2);
}

// tests/faults/fixtures/README.md says what is in the file. The machine here has another boot id.
TEST_F(StateFault, TheStateFileOfFormatVersion1OpensWhole) {
  Build(SourcePath("tests/faults/fixtures/host.pci"));
  machine();
  std::filesystem::copy_file(SourcePath("tests/faults/fixtures/state-v1.db"), StateFile());
  Restart();
  ASSERT_TRUE(Settles());
  ASSERT_EQ(client().List().size(), 5);
  const auto nic = client().Allocate(
      "nic", "gpus {addresses: '82:00.0'} nics {per_gpu: 1} exclusive_switches: true");
  ASSERT_OK(nic);
  EXPECT_EQ(nic->nic_pairs(0).nic_address(), "0000:83:00.0");
  EXPECT_EQ(nic->domain().name(), "fixture");
  EXPECT_EQ(
      client().Allocate("mig", "need {memory_mib: 30720 container: true}").value().slice().type(),
      "3g.40gb");
  EXPECT_EQ(machine().Slices(Pci("70")).vgpus.at(0).mdev_uuid,
            client().Get("vgpu")->slice().mdev_uuid());
  EXPECT_EQ(machine().Slices(Pci("70")).scheduler, "fixed share, 5000000 ns");
  const auto vm = client().Allocate("vm",
                                    "tenant: 'acme' gpus {count: 2 model: 'H100'} generation: 7 "
                                    "owner_uid: 1234 ttl {seconds: 3600}");
  ASSERT_OK(vm);
  EXPECT_EQ(GpusOf(*vm), Pcis("20 40"));
  EXPECT_EQ(vm->devices_size(), 3);
  EXPECT_EQ(client().Get("fabric")->kind(), v1::ALLOCATION_KIND_FABRIC_ONLY);
  EXPECT_THAT(machine().ActivePartitions(), ElementsAre(1, 5));
  EXPECT_EQ(client().Device("30").state(), v1::DEVICE_STATE_QUARANTINED);
  EXPECT_TRUE(client().Device("10").cordoned());
  EXPECT_THAT(client().Allocate("old", "gpus {count: 1} generation: 18446744073709551615"),
              Fails(Reason::kStaleGeneration, ""));
  EXPECT_EQ(client().Events().at(0).type(), "PREPARING");
}

TEST_F(StateFault, TheStateFileOfFormatVersion2OpensWhole) {
  Build(SourcePath("tests/faults/fixtures/host-v2.pci"),
        R"("vfio": {"warm_pool": true}, "nics": {"hand_out": "vfs"}, "network": {
           "pkeys": {"first": 256, "last": 511}, "vlans": {"first": 100, "last": 199}})");
  ASSERT_OK(sim::SetLinkWidth(machine(), Pci("50"), 8));
  std::filesystem::copy_file(SourcePath("tests/faults/fixtures/state-v2.db"), StateFile());
  Restart();
  ASSERT_TRUE(Settles());
  const auto pkey = client().Allocate(
      "pkey", "tenant: 'acme' gpus {addresses: '10:00.0'} nics {per_gpu: 1} network {pkey: 257}");
  ASSERT_OK(pkey);
  EXPECT_EQ(pkey->network().pkey(), 257);
  EXPECT_EQ(pkey->network_ports_size(), 1);
  EXPECT_EQ(client().Get("vlan")->network().vlan(), 102);
  EXPECT_EQ(client().List().size(), 2);
  EXPECT_EQ(client().Device("40").health().recommended_action(), "inspect_hardware");
  EXPECT_THAT(client().Events(), ::testing::Contains(::testing::Property(
                                     &v1::Event::recommended_action, "inspect_hardware")));
  // Only the file knows that its link was once wider.
  EXPECT_TRUE(Eventually(
      [&] { return absl::StrContains(client().Device("50").health().detail(), "and was x16"); }));
  // The machine has booted since, so the GPU that the file calls warm is reset again.
  EXPECT_TRUE(Eventually([&] { return client().Device("30").warm(); }));
  EXPECT_THAT(machine().TakeOperations(),
              ::testing::Contains(sim::Operation{"reset", Pci("30").ToString()}));
}

TEST_F(StateFault, TheStateFileOfFormatVersion3OpensWhole) {
  const std::string host = ReadFile(SourcePath("tests/faults/fixtures/host-v3.pci")).value();
  // Only the file knows of the hive.
  Build(Edited(host, "740f driver=amdgpu hive=7", "740f driver=amdgpu"));
  machine();
  std::filesystem::copy_file(SourcePath("tests/faults/fixtures/state-v3.db"), StateFile());
  Restart();
  ASSERT_TRUE(Settles());
  EXPECT_EQ(client().List().size(), 3);
  EXPECT_THAT(client().Device("40").state_detail(), HasSubstr("XGMI hive"));
  EXPECT_OK(client().Watch("stop_at_end: true after_cursor: 'da03611dfb5dc052.6.1798610982440'",
                           [](const auto&) { return true; }));
}

TEST_F(StateFault, TheStateFileOfFormatVersion4OpensWhole) {
  Build(SourcePath("tests/faults/fixtures/host-v4.pci"), R"("history": {"days": 36500})");
  ASSERT_OK(sim::ChangeSetting(machine(), Pci("30"), "vbios", "98"));
  std::filesystem::copy_file(SourcePath("tests/faults/fixtures/state-v4.db"), StateFile());
  Restart();
  ASSERT_TRUE(Settles());
  EXPECT_OK(client().Allocate("vm", "tenant: 'acme' gpus {addresses: '20:00.0'} generation: 7"));
  EXPECT_EQ(client().Get("mig")->slice().type(), "3g.40gb");
  EXPECT_TRUE(client().Device("40").cordoned());
  // Only the file knows the firmware that it had.
  EXPECT_THAT(client().Call("ResetDevice", "address: '30:00.0'"),
              Fails(Reason::kHardwareFailed, "from 96.00.00.00.01 to 98"));
  EXPECT_THAT(client().Ask<v1::GetReceiptResponse>("allocation_id: 'gone'")->DebugString(),
              HasSubstr("ecc was off"));
  EXPECT_THAT(client().Ask<v1::GetDeviceHistoryResponse>("device: 'GPU-one'")->DebugString(),
              HasSubstr("had Xid 13"));
  EXPECT_EQ(client().Ask<v1::ListUsageResponse>("tenant: 'acme'")->records_size(), 2);
}

}  // namespace
}  // namespace gpupart::testing
