// The errors of AMD's and Intel's GPUs, and of NICs.

#include <filesystem>
#include <random>

#include "gpupart/base/files.h"
#include "gpupart/resources/pci/kernel_log.h"
#include "health/watch_fixture.h"

namespace gpupart::testing {
namespace {

using OtherMakers = Watch;

// As "code action times".
std::string JudgedLine(const std::string& line) {
  const std::optional<LoggedFault> fault = FaultParser().Parse(line);
  if (!fault) return "";
  EXPECT_EQ(fault->address, Pci("9d"));
  return absl::StrCat(fault->driver.code, " ", HealthActionName(fault->driver.action), " ",
                      fault->driver.times);
}

const std::pair<const char*, const char*> kDriverLines[] = {
    {"amdgpu 0000:9d:00.0: amdgpu: 2 uncorrectable hardware errors detected in umc block",
     "uncorrectable reset_device 2"},
    {"amdgpu 0000:9d:00.0: {7}socket: 6, die: 1, 1 new uncorrectable hardware errors detected in "
     "gfx block",
     "uncorrectable reset_device 1"},
    {"amdgpu 0000:9d:00.0: socket: 6, die: 1, 3 uncorrectable hardware errors detected in total in "
     "gfx block",
     "uncorrectable reset_device 0"},
    {"amdgpu 0000:9d:00.0: socket: 6, die: 1, 0 uncorrectable hardware errors detected in total in "
     "gfx block",
     ""},
    {"amdgpu 0000:9d:00.0: {1}15 new correctable hardware errors detected in umc block",
     "correctable none 15"},
    {"amdgpu 0000:9d:00.0: amdgpu: 1 new deferred hardware errors detected in umc block",
     "deferred watch 1"},
    {"amdgpu 0000:9d:00.0: amdgpu: uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) "
     "detected!",
     "uncorrectable reset_device 1"},
    {"amdgpu 0000:9d:00.0: amdgpu: Saved bad pages 256 reaches threshold value 256",
     "bad_pages inspect_hardware 1"},
    {"amdgpu 0000:9d:00.0: amdgpu: ring sdma0 timeout, signaled seq=5, emitted seq=7",
     "hang restart_application 1"},
    {"amdgpu 0000:9d:00.0: amdgpu:  in process uncorrectable h pid 7 thread ardware error pid 7",
     ""},
    {"xe 0000:9d:00.0: [drm] *ERROR* CRITICAL: Xe has declared device 0000:9d:00.0 as wedged.",
     "wedged reset_device 1"},
    {"i915 0000:9d:00.0: [drm] GPU HANG: ecode 12:1:85dffffb, in python [77]",
     "hang restart_application 1"},
    {"mlx5_core 0000:9d:00.0: poll_health:801:(pid 0): device's health compromised - reached miss "
     "count",
     "firmware reset_device 1"},
    {"nvme 0000:9d:00.0: 1 uncorrectable hardware errors detected in umc block", ""},
    {"audit: name=amdgpu 0000:9d:00.0: 1 uncorrectable hardware errors detected in umc block", ""},
};

TEST(DriverLines, AreJudgedByTheirDriverAndTheirCount) {
  for (const auto& [line, expected] : kDriverLines) EXPECT_EQ(JudgedLine(line), expected) << line;
}

TEST(DriverLines, CountOnlyIfTheirStartIsWholeHoweverTheyAreDamaged) {
  std::mt19937 random(1);
  int found = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string line = kDriverLines[random() % std::size(kDriverLines)].first;
    const size_t at = random() % line.size();
    const size_t removed = random() % 6;
    const size_t added = random() % 24;
    line.replace(at, removed, added, "9 :\xff"[random() % 4]);
    if (!FaultParser().Parse(line)) continue;
    ++found;
    EXPECT_TRUE(ReadsLogOf(line.substr(0, line.find(' ')))) << line;
  }
  EXPECT_GT(found, 1000);
}

TEST_F(OtherMakers, AnInstinctThatLogsAnUncorrectableErrorIsNotAllocated) {
  Start(TwoGpus("1200 1002:740f driver=amdgpu"), R"("monitor_interval_seconds": 60)");
  ASSERT_TRUE(Becomes("10", kHealthy));
  ASSERT_OK(sim::WriteKernelLog(
      machine(),
      "amdgpu 0000:10:00.0: amdgpu: 1 uncorrectable hardware errors detected in umc block"));
  EXPECT_THAT(Take("vm", "10"), Fails(Reason::kDeviceUnavailable, "uncorrectable"));
  EXPECT_TRUE(Becomes("10", kFaulty, "reset_device"));
  EXPECT_EQ(Counted("10", "driver uncorrectable"), 1);
  EXPECT_OK(Reset("10"));
}

TEST_F(OtherMakers, AmdsCountersCountOnceAndAgainAfterAReset) {
  Start(TwoGpus("1200 1002:740f driver=amdgpu"));
  ASSERT_OK(sim::InjectRas(machine(), Pci("10"), "ce", 40));
  ASSERT_TRUE(Counts("10", "ras correctable", 40));
  EXPECT_EQ(HealthOf("10").state(), kHealthy);
  ASSERT_OK(sim::InjectRas(machine(), Pci("10"), "de"));
  EXPECT_TRUE(Becomes("10", kWarning, "watch"));
  for (uint64_t round = 1; round <= 2; ++round) {
    ASSERT_OK(sim::InjectRas(machine(), Pci("10"), "ue"));
    ASSERT_TRUE(Becomes("10", kFaulty, "reset_device"));
    ASSERT_OK(Reset("10"));
    AwaitLook();
    EXPECT_EQ(HealthOf("10").state(), kHealthy);
    EXPECT_EQ(Counted("10", "ras uncorrectable"), round);
  }
}

TEST_F(OtherMakers, ADeviceWhoseErrorsCannotBeSeenIsUnknown) {
  Start(TwoGpus("0380 8086:0bd5 driver=i915") + R"(0000:00:03.0 0604 8086:352a
  0000:30:00.0 0302 10de:26b9 driver=nouveau
0000:00:04.0 0604 8086:352a
  0000:40:00.0 1200 1002:740f driver=amdgpu
)");
  const std::string devices = machine().root() + "/sys/bus/pci/devices/";
  ASSERT_TRUE(Becomes("40", kHealthy));
  std::filesystem::remove_all(devices + "0000:40:00.0/ras");
  for (const char* gpu : {"10", "30", "40"}) EXPECT_TRUE(Becomes(gpu, kUnknown)) << gpu;

  const std::string counters = devices + "0000:10:00.0/drm/card0/gt/gt1/error_counter";
  ASSERT_OK(MakeDirectories(counters));
  ASSERT_OK(ReplaceFile(counters + "/fatal_l3_fabric", "0\n"));
  ASSERT_TRUE(Becomes("10", kHealthy));
  ASSERT_OK(ReplaceFile(counters + "/fatal_l3_fabric", "1\n"));
  EXPECT_TRUE(Becomes("10", kFaulty, "reset_device"));
}

TEST_F(OtherMakers, ANicIsJudgedByItsDriversLinesAndIsUnknownOnVfio) {
  Start(TwoPairs(kIb));
  ASSERT_OK(client().Allocate("vm", "gpus {addresses: '20:00.0'} nics {per_gpu: 1}"));
  EXPECT_TRUE(Becomes("21", kUnknown));
  EXPECT_TRUE(Becomes("11", kHealthy));
  ASSERT_OK(sim::WriteKernelLog(
      machine(), "mlx5_core 0000:11:00.0: poll_health:801:(pid 0): device's health compromised"));
  EXPECT_TRUE(Becomes("11", kFaulty, "reset_device"));
}

}  // namespace
}  // namespace gpupart::testing
