// Tenants of every kind use one host at once, while an adversary does to it whatever can happen.
//
// GPUPART_CHAOS_OPERATIONS and GPUPART_CHAOS_SEED set the length and the seed. The seed fixes every
// choice, but not how threads interleave.

#include <absl/strings/str_join.h>

#include <list>

#include "chaos/adversary.h"
#include "chaos/tenant.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/parallel.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

constexpr int kTenants = 5;
constexpr int kCallsPerRound = 150;
constexpr int kMostBlowsPerRound = 8;
constexpr int kRoundsPerAudit = 5;

int64_t FromEnvironment(const char* name, int64_t fallback) {
  const char* value = getenv(name);
  return value != nullptr ? std::stoll(value) : fallback;
}

struct Variant {
  std::string name;
  std::string nic;
  std::string hand_out;
  std::string network;
};

void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.name; }

class Chaos : public DaemonFixture, public ::testing::WithParamInterface<Variant> {
 protected:
  void SetUp() override {
    const Variant& variant = GetParam();
    Build(ChaosHost(variant.nic));
    world_.emplace(*daemon_).network = variant.network;
    adversary_.emplace(
        *world_, variant.nic,
        absl::StrCat(R"("timeouts": {"device_seconds": 2, "nvml_seconds": 2, "fabric_seconds": 2},
          "nics": {"hand_out": ")",
                     variant.hand_out, R"("}, "network": {")", variant.network,
                     R"(s": {"first": 1, "last": 9}})"));
    adversary_->Reconfigure(random_);
    Restart();
    for (int number = 0; number < kTenants; ++number) tenants_.emplace_back(*world_, number);
  }

  void PlayRound() {
    const auto seed = random_();
    std::atomic<int> playing = kTenants;
    InParallel(kTenants + 1, [&](size_t index) {
      std::mt19937 random(seed + index);
      if (index < kTenants) {
        std::next(tenants_.begin(), static_cast<int>(index))->Play(kCallsPerRound, random);
        --playing;
        return;
      }
      for (int blow = 0; blow < kMostBlowsPerRound && playing > 0 && !world_->powered_off; ++blow) {
        adversary_->Strike(random);
        std::this_thread::sleep_for(Milliseconds(random() % 200));
      }
    });
  }

  // What is still wrong, after the tenants and an operator have done their part.
  std::vector<std::string> Mend() {
    const Client kept = client().Connected();
    std::vector<std::string> problems = ResetQuarantined(kept);
    std::set<std::string> held;
    for (Tenant& tenant : tenants_) {
      if (!tenant.Recover()) problems.push_back(tenant.id() + " is not ready");
      held.insert(tenant.id());
    }
    if (!problems.empty()) return problems;
    for (const v1::Allocation& allocation : kept.List()) {
      if (!held.contains(allocation.allocation_id()))
        return {"leak: nobody has " + allocation.allocation_id()};
    }
    if (!IsSettled(kept) || kept.Check("fabric_manager").result() != v1::CHECK_RESULT_PASS)
      return {"it does not settle"};
    return BrokenInvariants(kept, machine());
  }

  // The daemon may not have noticed the last blow yet, so only a lasting problem counts.
  void Settle() {
    if (adversary_->needs_reboot()) std::ranges::for_each(tenants_, &Tenant::StopWorkload);
    adversary_->MakePeace(random_);
    // The cause of a problem may lie before the last restart.
    const std::string earlier_logs = adversary_->TakeLogs();
    std::vector<std::string> problems;
    ASSERT_TRUE(Eventually([&] { return (problems = Mend()).empty() || HasFailure(); }))
        << ::testing::PrintToString(problems)
        << client().Ask<v1::ListAllocationsResponse>()->DebugString()
        << client().Check("quarantine").detail() << "\n"
        << earlier_logs << "What was done to the hardware:\n"
        << absl::StrJoin(machine().TakeOperations(), "\n", [](std::string* out, const auto& each) {
             absl::StrAppend(out, each.name, " ", each.target);
           });
    machine().TakeOperations();
    world_->unfit_for_vms = false;
  }

  std::mt19937 random_{static_cast<uint32_t>(FromEnvironment("GPUPART_CHAOS_SEED", 1))};
  std::optional<World> world_;
  std::optional<Adversary> adversary_;
  std::list<Tenant> tenants_;
};

TEST_P(Chaos, NothingIsDoubledLeakedLostOrBilledWrongly) {
  const int64_t wanted = FromEnvironment("GPUPART_CHAOS_OPERATIONS", 4000);
  Books& books = world_->books;
  int audited = 0;
  for (int round = 1; books.operations() < wanted && !HasFailure(); ++round) {
    PlayRound();
    Settle();
    if (round % kRoundsPerAudit == 0 && !HasFailure()) audited += books.Audit(client());
  }
  std::ranges::for_each(tenants_, &Tenant::Leave);
  if (!HasFailure()) {
    Settle();
    audited += books.Audit(client());
    // A fault that came under an allocation shows only now.
    EXPECT_TRUE(Eventually([&] { return FailuresToCleanUp(client(), machine()).empty(); }))
        << ::testing::PrintToString(FailuresToCleanUp(client(), machine()));
    EXPECT_GT(audited, wanted / 400);
  }
  std::cout << books.operations() << "\toperations\n" << audited << "\tusage records compared\n";
  for (const auto& [what, count] : books.counts()) std::cout << count << "\t" << what << "\n";
}

INSTANTIATE_TEST_SUITE_P(
    Networks, Chaos,
    ::testing::Values(Variant{"cards", kIb, "cards", "pkey"},
                      Variant{"pkey_vfs", absl::StrCat(kIb, kTwoVfs), "vfs", "pkey"},
                      Variant{"vlan_vfs", absl::StrCat(kRoce, kTwoVfs), "vfs", "vlan"}),
    ::testing::PrintToStringParamName());

}  // namespace
}  // namespace gpupart::testing
