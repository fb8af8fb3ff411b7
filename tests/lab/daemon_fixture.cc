#include "lab/daemon_fixture.h"

#include <csignal>

#include "gpupart/base/files.h"
#include "lab/guest_devices.h"
#include "support/status_matchers.h"

namespace gpupart::lab {

void DaemonFixture::SetUp() {
  settings_ = DeviceSettings();
  const auto description = sim::LoadDescription(testing::SourcePath("tests/lab/lab.pci"));
  ASSERT_OK(description);
  const auto board = sim::Machine::CreateOnRealKernel(dir_ / "board", *description);
  ASSERT_OK(board);
  board_ = *board;
  StartDaemon();
}

void DaemonFixture::TearDown() {
  EXPECT_OK(SetProbeMode(ProbeMode::kAccept));
  if (!daemon_) return;
  daemon_->Signal(SIGTERM);
  EXPECT_EQ(daemon_->Wait(), 0);
  EXPECT_EQ(DeviceSettings(), settings_);
  EXPECT_THAT(board().ActivePartitions(), ::testing::IsEmpty());
  EXPECT_TRUE(WaitUntil([] { return ProcessesNamed(kHelper).empty(); }));
  if (HasFailure()) std::cout << "The daemon's log:\n" << earlier_logs_ << daemon_->Stderr();
}

void DaemonFixture::StartDaemon() {
  if (daemon_) earlier_logs_ += daemon_->Stderr();
  // Looking at the host every second would slow the emulated CPUs a great deal.
  const std::string config = dir_.Write(
      "config.json",
      R"({"monitor_interval_seconds": 3, "nics": {"models": ["1af4:1041"]}, "libvirt": {"enabled": false},
          "network": {"isolated_elsewhere": true}, "mending": {"enabled": false}})");
  daemon_.emplace(
      Words{testing::BuildPath("bin/gpupartd"), "--config", config, "--state-dir", dir_ / "state"},
      Words{"LD_LIBRARY_PATH=" + testing::BuildPath("lib/gpupart/sim"),
            absl::StrCat(sim::kMachineVariable, "=", board().dir())});
  ASSERT_TRUE(WaitUntil([&] {
    return !daemon_->Running() ||
           (PathExists("/run/gpupart/gpupart.sock") && KnowsItsBoard(Ctl({"status"})));
  }));
  ASSERT_TRUE(daemon_->Running());
}

void DaemonFixture::KillDaemonAndHelpers() {
  daemon_->Signal(SIGKILL);
  // Stopped first, so that none forks another after it was listed.
  for (const pid_t helper : ProcessesNamed(kHelper)) kill(helper, SIGSTOP);
  for (const pid_t helper : ProcessesNamed(kHelper)) kill(helper, SIGKILL);
  daemon_->Wait();
}

}  // namespace gpupart::lab
