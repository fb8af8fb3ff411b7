#include "chaos/tenant.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <thread>

#include "gpupart/base/clock.h"
#include "gpupart/sim/settings.h"
#include "support/boards.h"
#include "support/invariants.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

// Its GPUs and NICs; none for a slice.
std::vector<PciAddress> WholeDevicesOf(const v1::Allocation& allocation) {
  if (allocation.has_slice()) return {};
  std::vector<PciAddress> devices = GpusOf(allocation);
  for (const v1::NicPair& pair : allocation.nic_pairs()) devices.push_back(Pci(pair.nic_address()));
  return devices;
}

bool IsDegraded(const v1::Allocation& allocation) {
  return std::ranges::count(allocation.conditions(), v1::CONDITION_TYPE_DEGRADED,
                            &v1::Condition::type) > 0;
}

}  // namespace

Tenant::Kind Tenant::ChooseKind(std::mt19937& random) const {
  const std::string board = "gpus {model: 'H100' count: ";
  const std::string network =
      absl::StrCat(" nics {per_gpu: 1} network {", world_.network, ": ", number_ + 1, "}");
  const Kind kinds[] = {{"partition", board + "1}", 1},
                        {"partition", board + "1} owner_uid: 1234 ttl {seconds: 3000}", 1},
                        {"partition", board + "2}", 2},
                        {"partition", board + "4}", 4},
                        {"container", board + "1} container: true", 1},
                        {"GPU with NIC", "gpus {model: 'L40S' count: 1}" + network, 1},
                        {"GPU with NIC", "gpus {model: 'L40S' count: 2}" + network, 2},
                        {"MIG", "mig {profile: '1g.10gb'} ttl {seconds: 3000}", 0.125},
                        {"MIG", "mig {profile: '3g.40gb'}", 0.5},
                        {"vGPU", "vgpu {type: 'H100-3-40C'} owner_uid: 1234", 0.5},
                        {"vGPU", "vgpu {type: 'L40S-12Q'}", 0.25}};
  return OneOf(kinds, random);
}

void Tenant::Count(const std::string& what, const absl::Status& status) const {
  world_.books.Count(absl::IsUnknown(status) ? "call with no answer"
                     : status.ok()           ? what
                                             : what + ", refused or failed");
}

void Tenant::Play(int calls, std::mt19937& random) {
  client_ = Client(world_.address).Connected();
  for (int call = 0; call < calls && !world_.powered_off; ++call) {
    while (world_.restarting) std::this_thread::sleep_for(Milliseconds(2));
    if (phase_ == Phase::kHas) {
      Act(random);
    } else if (phase_ != Phase::kNone) {
      break;
    } else if (random() % 4 == 0) {
      Allocate(random);
    } else {
      DryRun(random);
    }
  }
  client_ = Client(world_.address);
}

void Tenant::Allocate(std::mt19937& random) {
  id_ = absl::StrCat("vm", number_, "-", random() % 3);
  serial_ = world_.books.NextSerial();
  kind_ = ChooseKind(random);
  stay_ = {.tenant = absl::StrCat("tenant", number_)};
  request_ = absl::StrCat(kind_.request, " tenant: '", stay_.tenant,
                          "' labels {key: 'serial' value: '", serial_, "'}");
  pristine_ = true;
  least_note_ = most_note_ = 0;
  asked_ms_ = UnixMilliseconds();
  const absl::StatusOr<v1::Allocation> allocation = client_.Allocate(id_, request_);
  Count(allocation.ok() ? "allocate " + kind_.name : "allocate", allocation.status());
  if (allocation.ok()) Take(*allocation);
  if (absl::IsUnknown(allocation.status())) phase_ = Phase::kAllocating;
}

void Tenant::Take(const v1::Allocation& allocation) {
  EXPECT_EQ(allocation.labels().at("serial"), serial_);
  const double gpus =
      allocation.has_slice() ? kind_.gpus : static_cast<double>(GpusOf(allocation).size());
  if (stay_.sizes.empty()) EXPECT_EQ(gpus, kind_.gpus);
  if (stay_.sizes.empty() || stay_.sizes.back().gpus != gpus)
    stay_.sizes.push_back({gpus, {asked_ms_, UnixMilliseconds()}});
  world_.books.Enter(serial_, stay_);
  world_.books.Withdraw(promised_);
  world_.books.Promise(promised_ = WholeDevicesOf(allocation));
  has_ = allocation;
  phase_ = Phase::kHas;
}

void Tenant::ExpectUnchanged(const v1::Allocation& allocation) const {
  EXPECT_EQ(allocation.labels().at("serial"), serial_);
  EXPECT_EQ(GpusOf(allocation), GpusOf(has_)) << id_;
  EXPECT_EQ(WholeDevicesOf(allocation), WholeDevicesOf(has_)) << id_;
  const auto& labels = allocation.labels();
  EXPECT_THAT(labels.contains("note") ? std::stoi(labels.at("note")) : 0,
              ::testing::AllOf(::testing::Ge(least_note_), ::testing::Le(most_note_)));
}

void Tenant::Act(std::mt19937& random) {
  const unsigned dice = random() % 200;
  if (dice < 10) {
    if (dice > 0) workload_.clear();
    Release();
  } else if (dice < 24 && workload_.empty()) {
    StartWorkload(random);
  } else if (dice == 24 || dice == 25) {
    const size_t others = GpusOf(has_).size() == 1 ? 2 : 1;
    Move("Resize", absl::StrCat("gpus {count: ", others, "}"));
  } else if (dice == 26) {
    Move("Repair", "");
  } else if (dice < 50) {
    Relabel();
  } else if (dice < 90) {
    DryRun(random);
  } else if (dice < 105) {
    const auto receipts = client_.Ask<v1::GetReceiptResponse>(IdField());
    Count("read the receipt", receipts.status());
    if (receipts.ok()) EXPECT_GT(receipts->receipts_size(), 0);
  } else {
    const bool repeats = dice < 150;
    const absl::StatusOr<v1::Allocation> allocation =
        repeats ? client_.Allocate(id_, request_) : client_.Get(id_);
    Count(repeats ? "repeat the request" : "read the allocation", allocation.status());
    if (absl::IsUnknown(allocation.status())) return;
    ASSERT_OK(allocation) << "lost acknowledgement of " << id_;
    ExpectUnchanged(*allocation);
  }
}

void Tenant::DryRun(std::mt19937& random) {
  const absl::StatusOr<v1::Allocation> plan =
      client_.Allocate("plan", ChooseKind(random).request + " tenant: 'none' validate_only: true");
  Count("dry run", plan.status());
  if (!plan.ok()) return;
  for (const PciAddress& gpu : GpusOf(*plan))
    EXPECT_EQ(std::ranges::count(promised_, gpu), 0) << "offered again: " << gpu;
}

void Tenant::Relabel() {
  const absl::Status status =
      client_.Call("UpdateAllocation",
                   absl::StrCat(IdField(), "set_labels {key: 'note' value: '", ++most_note_, "'}"));
  Count("change a label", status);
  if (status.ok()) least_note_ = most_note_;
}

void Tenant::StartWorkload(std::mt19937& random) {
  const std::scoped_lock lock(world_.starting);
  const absl::StatusOr<v1::Allocation> now = client_.Get(id_);
  if (world_.unfit_for_vms || !now.ok() || !now->conditions().empty()) return;
  auto workload = StartUsing(world_.machine, *now, "serial" + serial_);
  ASSERT_OK(workload) << now->DebugString();
  workload_ = *std::move(workload);
  world_.books.Count("start a VM or container");

  for (const PciAddress& gpu : pristine_ ? GpusOf(*now) : std::vector<PciAddress>()) {
    EXPECT_EQ(sim::ReadSetting(world_.machine, gpu, "ecc").value(), "on")
        << gpu << " has the setting of an earlier tenant";
  }
  if (now->has_slice() || random() % 8 != 0) return;
  pristine_ = false;
  EXPECT_OK(sim::ChangeSetting(world_.machine, GpusOf(*now).front(), "ecc", "off"));
  world_.books.Count("turn ECC off from a VM");
}

void Tenant::Move(const std::string& method, const std::string& request) {
  const bool in_use = !workload_.empty();
  if (!in_use) world_.books.Withdraw(std::exchange(promised_, {}));
  asked_ms_ = UnixMilliseconds();
  const absl::Status status = client_.Call(method, IdField() + request);
  Count(in_use ? method + " under a VM" : method, status);
  // The next read shows that it has not moved.
  if (in_use) return;
  phase_ = Phase::kMoving;
  // After a failure, the daemon may still be putting it back.
  const absl::StatusOr<v1::Allocation> now = client_.Get(id_);
  if (!absl::IsUnknown(status) && now.ok() && now->state() == v1::ALLOCATION_STATE_READY)
    Take(*now);
}

void Tenant::Release() {
  if (!workload_.empty()) {
    EXPECT_FALSE(client_.Release(id_).ok()) << "released while in use: " << has_.DebugString();
    return world_.books.Count("release under a VM, refused");
  }
  world_.books.Withdraw(std::exchange(promised_, {}));
  if (std::exchange(phase_, Phase::kReleasing) != Phase::kReleasing) asked_ms_ = UnixMilliseconds();
  const absl::Status status = client_.Release(id_).status();
  Count("release", status);
  if (!status.ok()) return;
  stay_.ended = {asked_ms_, UnixMilliseconds()};
  world_.books.Enter(serial_, stay_);
  phase_ = Phase::kNone;
}

bool Tenant::Recover() {
  if (phase_ == Phase::kReleasing) Release();
  if (phase_ == Phase::kNone || phase_ == Phase::kReleasing) return phase_ == Phase::kNone;

  const absl::StatusOr<v1::Allocation> now = client_.Get(id_);
  if (phase_ == Phase::kAllocating && absl::IsNotFound(now.status())) {
    phase_ = Phase::kNone;
    return true;
  }
  if (!now.ok()) {
    ADD_FAILURE() << "lost acknowledgement of " << id_ << ": " << now.status();
    return true;
  }
  if (now->state() == v1::ALLOCATION_STATE_READY) {
    phase_ == Phase::kHas ? ExpectUnchanged(*now) : Take(*now);
    return true;
  }
  if (!IsDegraded(*now)) return false;
  // It does what the condition tells an operator to, and gives up if that does not help.
  workload_.clear();
  if (phase_ == Phase::kAllocating) {
    // Its answer was lost, so it may be rolling back, or have been ready before a reboot.
    for (const PciAddress& gpu : GpusOf(*now))
      client_.Call("ResetDevice", "address: '" + gpu.ToString() + "'").IgnoreError();
    client_.Call("Repair", IdField()).IgnoreError();
  }
  if (phase_ == Phase::kHas) Move("Repair", "");
  if (phase_ == Phase::kMoving) Release();
  return false;
}

void Tenant::Leave() {
  workload_.clear();
  if (phase_ != Phase::kNone) Release();
}

}  // namespace gpupart::testing
