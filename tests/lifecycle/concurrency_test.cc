// Every kind of call at once, in one process and with no gRPC, so that ThreadSanitizer sees all of
// the synchronisation.

#include <atomic>
#include <random>

#include "gpupart/base/log.h"
#include "gpupart/base/parallel.h"
#include "gpupart/lifecycle/allocations.h"
#include "gpupart/lifecycle/host_checks.h"
#include "gpupart/lifecycle/maintenance.h"
#include "gpupart/lifecycle/reconciler.h"
#include "gpupart/sim/machine.h"
#include "support/boards.h"
#include "support/process.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

void ExpectOneOwnerEach(const HostView& view) {
  std::set<PciAddress> owned;
  for (const auto& [id, record] : view.ledger().records) {
    for (const PciAddress& gpu : record->Gpus()) {
      if (record->IsAllocation()) EXPECT_TRUE(owned.insert(gpu).second) << gpu;
    }
  }
}

TEST(Lifecycle, ConcurrentCallsOfEveryKindKeepOneOwnerAndLeakNothing) {
  SetLogLevel(LogLevel::kError);
  const TempDir dir;
  const sim::Machine machine = sim::Machine::Create(dir / "sim", SmallBoard()).value();
  const auto store = Store::Open(dir.path(), "a test").value();
  const auto hardware =
      Hardware::Start(machine.MakeKernel(),
                      {.helper = {BuildPath("lib/gpupart/gpupart-helper"),
                                  {"--simulated", machine.dir()},
                                  {absl::StrCat(sim::kMachineVariable, "=", machine.dir())}},
                       .lock_folder = dir / "locks",
                       .fabric = {BuildPath("lib/gpupart/sim/libnvfm.so.1"), "unix:/stand-in"},
                       .nvml_library = BuildPath("lib/gpupart/sim/libnvidia-ml.so.1")})
          .value();
  Host host(*hardware, *store, {.monitor_interval = Milliseconds(20)}, {});
  const Reconciler reconciler(host, std::nullopt);

  std::atomic<int> granted = 0;
  InParallel(8, [&](size_t seed) {
    std::mt19937 random(seed);
    for (int call = 0; call < 30; ++call) {
      const std::string id = absl::StrCat("vm", random() % 4);
      const PciAddress gpu = Pcis("10 20 30 40")[random() % 4];
      const std::function<absl::Status()> calls[] = {
          [&] {
            absl::Status status = Allocate(host, id, {.gpus = {1U + (id == "vm0")}}, "test", [] {
                                    return false;
                                  }).status();
            granted += status.ok();
            return status;
          },
          [&] { return Release(host, id, {}, "test").status(); },
          [&] { return Repair(host, id, {gpu}, "test").status(); },
          [&] { return ResetDevice(host, gpu, "test").status(); },
          [&] {
            return SetCordon(host, gpu, "", "test").ok() ? LiftCordon(host, gpu, "test")
                                                         : absl::InternalError("");
          },
          [&] { return store->EventsAfter(0, 10, Milliseconds(0)).status(); },
          [&] { return CheckHost(host).empty() ? absl::InternalError("") : absl::OkStatus(); },
      };
      const absl::Status status = calls[random() % 10 % std::size(calls)]();
      EXPECT_FALSE(absl::IsInternal(status) || absl::IsUnavailable(status)) << status;
      ExpectOneOwnerEach(host.View());
    }
  });
  EXPECT_GT(granted, 5);
  for (const char* id : {"vm0", "vm1", "vm2", "vm3"}) EXPECT_OK(Release(host, id, {}, "test"));
  EXPECT_TRUE(Eventually([&] { return host.ledger.Snapshot().records.empty(); }));
  EXPECT_EQ(machine.DifferencesFromBoot().size(), 0);
  EXPECT_THAT(machine.ActivePartitions(), ::testing::IsEmpty());
  EXPECT_THAT(machine.Violations(), ::testing::IsEmpty());
}

}  // namespace
}  // namespace gpupart::testing
