// Partitions, MIG slices and vGPUs come and go on one host, from several clients at once.

#include <atomic>
#include <random>

#include "gpupart/base/parallel.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

constexpr size_t kClients = 6;
constexpr int kRounds = 30;

// The board, and a PCIe card that can be time-sliced.
std::string MixedHost() {
  return absl::StrCat(SmallVgpuBoard(), "0000:00:06.0 0604 8086:352a numa=1\n  0000:60:00.0 ",
                      kL40s, "vgpu=mdev-vfs\n");
}

using SliceMix = DaemonFixture;

TEST_F(SliceMix, NothingIsSharedWronglyLostOrDisturbed) {
  const std::vector<std::string> requests = {
      "gpus {count: 1}",           "gpus {count: 2}",          "mig {profile: '1g.10gb'}",
      "mig {profile: '3g.40gb'}",  "mig {profile: '2g.20gb'}", "vgpu {type: 'H100-3-40C'}",
      "vgpu {type: 'H100-1-10C'}", "vgpu {type: 'L40S-12Q'}",  "need {memory_mib: 11000}"};
  Start(MixedHost());
  std::mt19937 random(1);
  std::array<std::vector<UniqueFd>, kClients> workloads;
  std::array<std::atomic<int>, v1::SliceKind_ARRAYSIZE> granted{};
  for (int round = 0; round < kRounds; ++round) {
    std::array<size_t, kClients> dice{};
    for (size_t& die : dice) die = random() % (requests.size() + 3);
    InParallel(kClients, [&](size_t index) {
      if (dice[index] >= requests.size()) return;
      const std::string id = absl::StrCat("vm", index);
      workloads[index].clear();
      const absl::StatusOr<v1::ReleaseResponse> released = client().Release(id);
      ASSERT_OK(released);
      ASSERT_EQ(released->quarantined_devices_size(), 0) << released->DebugString();
      const absl::StatusOr<v1::Allocation> allocation =
          client().Allocate(id, requests[dice[index]]);
      if (absl::IsResourceExhausted(allocation.status())) return;
      ASSERT_OK(allocation);
      ++granted[allocation->slice().kind()];
      auto workload = StartUsing(machine(), *allocation, absl::StrCat(id, "-", round));
      ASSERT_OK(workload);
      workloads[index] = *std::move(workload);
    });
    if (round % 10 == 4) {
      daemon_->Kill();
      daemon_->Start();
    } else if (round % 10 == 9) {
      workloads = {};
      daemon_->Reboot();
    }
    ASSERT_TRUE(Settles());
    ASSERT_THAT(BrokenInvariants(client(), machine()), IsEmpty()) << "round " << round;
    ASSERT_FALSE(HasFailure()) << "round " << round;
  }
  workloads = {};
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
  for (int kind = 0; kind <= v1::SLICE_KIND_MIG_BACKED_VGPU; ++kind)
    EXPECT_GT(granted[kind], 2) << kind;
}

}  // namespace
}  // namespace gpupart::testing
