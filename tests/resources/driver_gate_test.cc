#include "gpupart/resources/nvidia/driver_gate.h"

#include <atomic>
#include <future>
#include <random>
#include <thread>

#include "support/process.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

class DriverGateTest : public ::testing::Test {
 protected:
  static constexpr int64_t kLong = 600'000;

  bool IsOpenTo(DriverUse use) const { return PassDriverGate({dir_ / "gate", 0, kLong}, use).ok(); }
  UniqueFd Pass(DriverUse use, int64_t longest_unbind_ms = kLong) const {
    return PassDriverGate({dir_ / "gate", kLong, longest_unbind_ms}, use).value();
  }

  TempDir dir_;
};

TEST_F(DriverGateTest, OnlyNvmlAndUnbindsShareWithTheirOwnKind) {
  constexpr DriverUse kUses[] = {DriverUse::kNvml, DriverUse::kUnbind, DriverUse::kNvmlAlone};
  for (const DriverUse first : kUses) {
    const UniqueFd turn = Pass(first);
    for (const DriverUse second : kUses) {
      EXPECT_EQ(IsOpenTo(second), first == second && first != DriverUse::kNvmlAlone);
    }
  }
}

TEST_F(DriverGateTest, AWaitingUnbindIsNotOvertakenByLaterNvml) {
  UniqueFd nvml = Pass(DriverUse::kNvml);
  auto unbind = std::async(std::launch::async, [&] { return Pass(DriverUse::kUnbind); });
  EXPECT_TRUE(Eventually([&] { return !IsOpenTo(DriverUse::kNvml); }));
  nvml.reset();
  unbind.get().reset();
  EXPECT_TRUE(IsOpenTo(DriverUse::kNvml));
}

TEST_F(DriverGateTest, AStuckUnbindDoesNotStopNvmlForEver) {
  const UniqueFd stuck = Pass(DriverUse::kUnbind);
  EXPECT_TRUE(Pass(DriverUse::kNvml, /*longest_unbind_ms=*/20).valid());
}

TEST_F(DriverGateTest, KindsNeverOverlapInACrowd) {
  std::atomic<int> inside[3] = {};
  std::vector<std::jthread> crowd;
  crowd.reserve(8);
  for (int seed = 0; seed < 8; ++seed) {
    crowd.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int round = 0; round < 30; ++round) {
        const size_t kind = random() % 3;
        const UniqueFd turn = Pass(static_cast<DriverUse>(kind));
        const int alike = ++inside[kind];
        std::this_thread::yield();
        EXPECT_EQ(inside[(kind + 1) % 3] + inside[(kind + 2) % 3], 0);
        if (static_cast<DriverUse>(kind) == DriverUse::kNvmlAlone) EXPECT_EQ(alike, 1);
        --inside[kind];
      }
    });
  }
}

}  // namespace
}  // namespace gpupart::testing
