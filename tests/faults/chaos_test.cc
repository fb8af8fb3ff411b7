// Concurrent clients under random faults, kills, Fabric Manager restarts and reboots.
//
// GPUPART_CHAOS_OPERATIONS and GPUPART_CHAOS_SEED set the length and the seed. The seed fixes every
// choice, but not how threads interleave.

#include <atomic>
#include <mutex>
#include <random>

#include "gpupart/base/parallel.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using sim::Effect;
using FabricState = sim::FabricManagerState;

constexpr size_t kClients = 4;
constexpr int kCallsPerRound = 12;

long FromEnvironment(const char* name, long fallback) {
  const char* value = getenv(name);
  return value != nullptr ? std::stol(value) : fallback;
}

// What one client has been told about the one allocation that it keeps.
struct Tenant {
  enum { kNone, kAcknowledged, kUnknown } state = kNone;
  std::string id;
  int size = 0;
  std::vector<PciAddress> gpus;
  std::vector<UniqueFd> vm;
};

class Chaos : public DaemonFixture {
 protected:
  void Count(const std::string& what) {
    const std::lock_guard lock(mutex_);
    ++counts_[what];
    ++operations_;
  }

  void Acknowledge(Tenant& tenant, const v1::Allocation& allocation) {
    tenant.state = Tenant::kAcknowledged;
    tenant.gpus = GpusOf(allocation);
    const std::lock_guard lock(mutex_);
    for (const PciAddress& gpu : tenant.gpus) {
      EXPECT_TRUE(promised_.insert(gpu).second) << "double allocation of " << gpu;
    }
  }

  void Allocate(Tenant& tenant) {
    const auto allocation = client().Allocate(tenant.id, tenant.size);
    Count(allocation.ok()                        ? "allocate: granted"
          : absl::IsUnknown(allocation.status()) ? "call: outcome unknown"
                                                 : "allocate: refused or failed");
    if (tenant.state == Tenant::kAcknowledged) {
      if (absl::IsUnknown(allocation.status())) return;
      ASSERT_OK(allocation) << "lost acknowledgement of " << tenant.id;
      ASSERT_EQ(GpusOf(*allocation), tenant.gpus);
    } else if (allocation.ok()) {
      Acknowledge(tenant, *allocation);
    } else if (absl::IsUnknown(allocation.status())) {
      tenant.state = Tenant::kUnknown;
    }
  }

  void Release(Tenant& tenant) {
    if (!tenant.vm.empty()) {
      EXPECT_FALSE(client().Release(tenant.id).ok()) << "released under a running VM";
      return Count("release: under a VM");
    }
    {
      const std::lock_guard lock(mutex_);
      for (const PciAddress& gpu : std::exchange(tenant.gpus, {})) promised_.erase(gpu);
    }
    const absl::Status status = client().Release(tenant.id).status();
    Count(status.ok() ? "release: done" : "call: outcome unknown");
    EXPECT_TRUE(status.ok() || absl::IsUnknown(status)) << status;
    tenant.state = status.ok() ? Tenant::kNone : Tenant::kUnknown;
  }

  void StartVm(Tenant& tenant) {
    // A VM that starts while its partition is lost is the fabric's fault, not the daemon's.
    const std::lock_guard lock(fabric_mutex_);
    if (fabric_disturbed_) return;
    auto vm = machine().StartVm(tenant.id, tenant.gpus);
    ASSERT_OK(vm);
    tenant.vm = *std::move(vm);
    Count("vm: started");
  }

  void PlayClient(size_t index, std::mt19937& random) {
    Tenant& tenant = tenants_[index];
    for (int call = 0; call < kCallsPerRound && !powered_off_; ++call) {
      while (restarting_) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      const unsigned dice = random() % 10;
      if (tenant.state == Tenant::kNone) {
        tenant.id = absl::StrCat("vm", index, "-", random() % 3);
        tenant.size = dice < 6 ? 1 : dice < 9 ? 2 : 4;
        Allocate(tenant);
      } else if (dice < 2) {
        Allocate(tenant);
      } else if (dice < 5 && tenant.state == Tenant::kAcknowledged && tenant.vm.empty()) {
        StartVm(tenant);
      } else {
        if (dice < 9) tenant.vm.clear();
        Release(tenant);
      }
    }
  }

  void InjectFault(std::mt19937& random) {
    const char* const names[] = {"override",   "unbind",          "bind",        "probe",
                                 "reset",      "reset_method",    "persistence", "activate",
                                 "deactivate", "list_partitions", "nvml_query"};
    const std::string name = names[random() % std::size(names)];
    const Effect effect = random() % 40 == 0  ? Effect::kHang
                          : random() % 2 == 0 ? Effect::kFail
                                              : Effect::kFailAfter;
    ASSERT_OK(machine().AddFault({{name}, effect, static_cast<int>(random() % 3)}));
    Count(effect == Effect::kHang ? "fault: hang" : "fault: error");
  }

  void PlayAdversary(std::mt19937& random) {
    for (int blow = 0; blow < 3 && !powered_off_; ++blow) {
      std::this_thread::sleep_for(std::chrono::milliseconds(random() % 60));
      const unsigned dice = random() % 20;
      if (dice < 12) {
        InjectFault(random);
      } else if (dice < 16) {
        restarting_ = true;
        daemon_->Kill();
        daemon_->Start();
        restarting_ = false;
        Count("daemon: killed");
      } else if (dice < 19) {
        const std::lock_guard lock(fabric_mutex_);
        if (std::exchange(fabric_disturbed_, true)) continue;
        ASSERT_OK(machine().SetFabricManager(dice < 18 ? FabricState::kRunning
                                                       : FabricState::kRestartMode));
        Count(dice < 18 ? "fabric: plain restart" : "fabric: restart mode");
      } else {
        powered_off_ = true;
        daemon_->Kill();
      }
    }
  }

  void SettleAndCheck() {
    ASSERT_OK(machine().ClearFaults());
    if (powered_off_.exchange(false)) {
      for (Tenant& tenant : tenants_) tenant.vm.clear();
      daemon_->Reboot();
      Count("host: rebooted");
    }
    // The daemon may not have noticed the last blow yet, so only a lasting problem counts.
    std::vector<std::string> problems;
    ASSERT_TRUE(Eventually([&] {
      problems = {"it does not settle"};
      if (IsSettled(client())) problems = BrokenInvariants(client(), machine());
      return problems.empty();
    })) << ::testing::PrintToString(problems);
    ASSERT_TRUE(Eventually([&] { return (problems = ResetQuarantined(client())).empty(); }))
        << ::testing::PrintToString(problems);
    ASSERT_TRUE(Eventually(
        [&] { return client().Check("fabric_manager").result() == v1::CHECK_RESULT_PASS; }));
    fabric_disturbed_ = false;

    std::map<std::string, v1::Allocation> listed;
    for (const v1::Allocation& allocation : client().List())
      listed[allocation.allocation_id()] = allocation;
    for (Tenant& tenant : tenants_) {
      const auto found = listed.find(tenant.id);
      if (tenant.state == Tenant::kUnknown) {
        tenant.state = Tenant::kNone;
        if (found != listed.end()) Acknowledge(tenant, found->second);
      }
      if (tenant.state != Tenant::kAcknowledged) continue;
      ASSERT_NE(found, listed.end()) << "lost acknowledgement of " << tenant.id;
      ASSERT_EQ(GpusOf(found->second), tenant.gpus);
      listed.erase(found);
    }
    ASSERT_TRUE(listed.empty()) << "leak: nobody holds " << listed.begin()->first;
  }

  std::array<Tenant, kClients> tenants_;
  std::atomic<bool> restarting_ = false;
  std::atomic<bool> powered_off_ = false;
  std::mutex fabric_mutex_;
  bool fabric_disturbed_ = false;
  std::mutex mutex_;
  std::set<PciAddress> promised_;
  std::map<std::string, long> counts_;
  long operations_ = 0;
};

TEST_F(Chaos, ConcurrentClientsLoseNothingUnderRandomFaults) {
  const long wanted = FromEnvironment("GPUPART_CHAOS_OPERATIONS", 600);
  std::mt19937 seeds(FromEnvironment("GPUPART_CHAOS_SEED", 1));
  Start(SmallBoard(),
        R"("timeouts": {"device_seconds": 2, "nvml_seconds": 2, "fabric_seconds": 2})");
  ASSERT_TRUE(Eventually([&] { return client().Host().ready(); }));
  while (operations_ < wanted && !HasFailure()) {
    const auto round_seed = seeds();
    InParallel(kClients + 1, [&](size_t index) {
      std::mt19937 random(round_seed + index);
      index < kClients ? PlayClient(index, random) : PlayAdversary(random);
    });
    SettleAndCheck();
  }
  for (Tenant& tenant : tenants_) tenant.vm.clear();
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
  EXPECT_GT(counts_["allocate: granted"], wanted / 20);
  std::cout << operations_ << " operations\n";
  for (const auto& [what, count] : counts_) std::cout << "  " << what << ": " << count << "\n";
}

}  // namespace
}  // namespace gpupart::testing
