// Every kind of call at once, in one process and with no gRPC, so that ThreadSanitizer sees all of
// the synchronisation.

#include <atomic>
#include <random>

#include "gpupart/base/log.h"
#include "gpupart/base/parallel.h"
#include "gpupart/daemon/assembly.h"
#include "gpupart/sim/machine.h"
#include "support/boards.h"
#include "support/process.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

void ExpectOneOwnerEach(const LedgerSnapshot& ledger) {
  std::set<PciAddress> owned;
  for (const auto& [id, allocation] : ledger.allocations) {
    for (const PciAddress& gpu : allocation->Gpus()) EXPECT_TRUE(owned.insert(gpu).second) << gpu;
  }
}

TEST(Lifecycle, ConcurrentCallsOfEveryKindKeepOneOwnerAndLeakNothing) {
  SetLogLevel(LogLevel::kError);
  const TempDir dir;
  Settings settings =
      ResolveSettings({.state_dir = dir.path(), .simulate = dir.Write("host.pci", SmallBoard())})
          .value();
  settings.host.monitor_interval = Milliseconds(20);
  const auto parts = Assembly::Make(settings, settings.state_dir).value();
  parts->StartWatching();
  const sim::Machine machine = sim::Machine::Open(settings.MachineDir()).value();

  std::atomic<int> granted = 0;
  InParallel(8, [&](size_t seed) {
    std::mt19937 random(seed);
    for (int call = 0; call < 30; ++call) {
      const std::string id = absl::StrCat("vm", random() % 4);
      const PciAddress gpu = Pcis("10 20 30 40")[random() % 4];
      const std::function<absl::Status()> calls[] = {
          [&] {
            absl::Status status =
                parts->allocations
                    .Allocate(id, {.gpus = {1U + (id == "vm0")}}, "test", [] { return false; })
                    .status();
            granted += status.ok();
            return status;
          },
          [&] { return parts->allocations.Release(id, {}, "test").status(); },
          [&] { return parts->allocations.Repair(id, {gpu}, "test").status(); },
          [&] { return parts->maintenance.ResetDevice(gpu, "test").status(); },
          [&] {
            return parts->maintenance.SetCordon(gpu, "", "test").ok()
                       ? parts->maintenance.LiftCordon(gpu, "test")
                       : absl::InternalError("");
          },
          [&] { return parts->store.EventsAfter(0, 10, Milliseconds(0)).status(); },
          [&] { return parts->checks.All().empty() ? absl::InternalError("") : absl::OkStatus(); },
      };
      const absl::Status status = calls[random() % 10 % std::size(calls)]();
      EXPECT_FALSE(absl::IsInternal(status) || absl::IsUnavailable(status)) << status;
      ExpectOneOwnerEach(parts->ledger.Snapshot());
    }
  });
  EXPECT_GT(granted, 5);
  for (const char* id : {"vm0", "vm1", "vm2", "vm3"})
    EXPECT_OK(parts->allocations.Release(id, {}, "test"));
  EXPECT_TRUE(Eventually([&] { return parts->ledger.Snapshot().Records().empty(); }));
  EXPECT_EQ(machine.DifferencesFromBoot().size(), 0);
  EXPECT_THAT(machine.ActivePartitions(), ::testing::IsEmpty());
  EXPECT_THAT(machine.Violations(), ::testing::IsEmpty());
}

}  // namespace
}  // namespace gpupart::testing
