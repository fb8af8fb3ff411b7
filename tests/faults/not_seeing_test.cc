// A look that failed, or a time of not looking, frees, loses and clears nothing.

#include <absl/strings/str_format.h>
#include <sys/resource.h>

#include <filesystem>
#include <thread>

#include "gpupart/sim/health.h"
#include "support/daemon_fixture.h"
#include "support/shortage.h"

namespace gpupart::testing {
namespace {

class NotSeeing : public DaemonFixture {
 protected:
  // Long enough for several passes of each monitor. A slow machine only makes the test weaker.
  void RunOutOfDescriptors() const {
    const Shortage shortage(daemon_->process().pid(), RLIMIT_NOFILE, 3);
    std::this_thread::sleep_for(std::chrono::milliseconds(400));
  }

  std::string LastCursor() const {
    std::string cursor;
    EXPECT_OK(client().Watch("after_sequence: 0 stop_at_end: true", [&](const auto& response) {
      cursor = response.cursor();
      return true;
    }));
    return cursor;
  }

  absl::Status Resume(const std::string& cursor) const {
    return client().Watch("stop_at_end: true after_cursor: '" + cursor + "'",
                          [](const auto&) { return true; });
  }

  void MakeEvents() const {
    ASSERT_OK(client().Allocate("vm", 1));
    ASSERT_OK(client().Release("vm"));
  }
};

TEST_F(NotSeeing, RunningOutOfDescriptorsLosesNoGpuAndDegradesNoVm) {
  Start(SmallBoard(), R"("vfio": {"warm_pool": true})");
  ASSERT_OK(client().Allocate("all", 4));
  ASSERT_OK(client().Release("all"));
  const auto vm = machine().StartVm("a", GpusOf(client().Allocate("vm", 2).value()));
  RunOutOfDescriptors();
  ASSERT_EQ(daemon_->Stop(), 0);
  Restart();
  EXPECT_EQ(client().CountEvents("CONDITION_SET"), 0);
  EXPECT_EQ(client().Host().gpus().quarantined(), 0);
  EXPECT_TRUE(client().Host().fabric().module_map_complete());
  EXPECT_OK(client().Allocate("next", 2));
}

TEST_F(NotSeeing, RunningOutOfDescriptorsDegradesNoSlice) {
  Start(TwoGpus(kH100));
  ASSERT_OK(client().Allocate("a", "mig {profile: '1g.10gb'}"));
  RunOutOfDescriptors();
  EXPECT_EQ(client().CountEvents("CONDITION_SET"), 0);
}

TEST_F(NotSeeing, HoldersAreFoundAmongNineThousandFunctions) {
  std::string host = "fffe:10:00.0 0302 10de:26b9 driver=nvidia\n";
  for (int nic = 0; nic < 9000; ++nic) {
    absl::StrAppendFormat(&host, "%04x:%02x:00.0 0200 8086:1521 driver=none\n", nic / 200,
                          nic % 200);
  }
  Start(host, R"("monitor_interval_seconds": 60)");
  const auto user = machine().OpenOnHost(Pci("fffe:10:00.0"));
  EXPECT_THAT(client().Check("holders").detail(), HasSubstr("/dev/nvidia0"));
}

TEST_F(NotSeeing, AFullDiskHidesNoFault) {
  Start(SmallPcieHost());
  {
    const Shortage full_disk(daemon_->process().pid(), RLIMIT_FSIZE, 1);
    ASSERT_OK(sim::InjectXid(machine(), Pci("10"), 79, ""));
    EXPECT_TRUE(
        Eventually([&] { return client().Device("10").state() == v1::DEVICE_STATE_QUARANTINED; }));
    EXPECT_EQ(client().Check("daemon").result(), v1::CHECK_RESULT_FAIL);
    EXPECT_THAT(client().Allocate("vm", "gpus {count: 1} validate_only: true"),
                Fails(Reason::kStateUnwritable, "make room"));
  }
  EXPECT_OK(client().Allocate("vm", "gpus {count: 1} validate_only: true"));
  EXPECT_TRUE(Eventually([&] { return client().CountEvents("QUARANTINED") == 1; }));
}

TEST_F(NotSeeing, ACursorFitsNeitherANewStateFileNorARestoredOne) {
  Start(SmallPcieHost());
  const std::string backup = daemon_->dir() / "backup";
  const auto replace_state = [&](const auto& action) {
    ASSERT_EQ(daemon_->Stop(), 0);
    for (const char* suffix : {"", "-wal", "-shm"}) {
      action(daemon_->state_dir() + "/state.db" + suffix, backup + suffix);
    }
    Restart();
    MakeEvents();
  };
  replace_state([](const std::string& file, const std::string& copy) {
    if (std::filesystem::exists(file)) std::filesystem::copy_file(file, copy);
  });
  const std::string cursor = LastCursor();
  EXPECT_OK(Resume(cursor));
  EXPECT_THAT(Resume("12"), Fails(Reason::kInvalidRequest, "after_cursor"));
  replace_state([](const std::string& file, const std::string& copy) {
    std::filesystem::remove(file);
    if (std::filesystem::exists(copy)) std::filesystem::copy_file(copy, file);
  });
  EXPECT_THAT(Resume(cursor), Fails(Reason::kEventStreamChanged, "replaced"));
  replace_state([](const std::string& file, const std::string&) { std::filesystem::remove(file); });
  EXPECT_THAT(Resume(cursor), Fails(Reason::kEventStreamChanged, "replaced"));
}

TEST_F(NotSeeing, AVmThatRanBetweenTwoLooksEndsTheTtl) {
  Start(SmallPcieHost(), R"("monitor_interval_seconds": 0.5)");
  const v1::Allocation used = client().Allocate("used", "gpus {count: 1} ttl {seconds: 2}").value();
  ASSERT_OK(machine().StartVm("a", GpusOf(used)));
  ASSERT_OK(client().Allocate("idle", "gpus {count: 1} ttl {seconds: 2}"));
  ASSERT_TRUE(Eventually([&] { return !client().Get("idle").ok(); }));
  EXPECT_FALSE(client().Get("used").value().has_expire_time());
}

TEST_F(NotSeeing, ARestartEndsTheTtlAndSaysWhy) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", "gpus {count: 1} ttl {seconds: 600}"));
  daemon_->Kill();
  Restart();
  ASSERT_TRUE(Eventually([&] { return client().CountEvents("TTL_CANCELLED") == 1; }));
  EXPECT_FALSE(client().Get("vm").value().has_expire_time());
}

}  // namespace
}  // namespace gpupart::testing
