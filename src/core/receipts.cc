#include "gpupart/core/receipts.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>

#include "core/records.pb.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/status.h"

namespace gpupart {
namespace {

// Each reboot and each repair adds a few.
constexpr int kMostReceiptEntries = 2000;

struct ReceiptEntry {
  struct Device {
    PciAddress address;
    DeviceKind kind = DeviceKind::kOther;
    PartIdentity part;
    std::vector<Evidence> evidence;
    GPUPART_FIELDS(address, kind, part, evidence)
  };

  HandOverId hand_over;
  bool is_return = false;
  std::vector<Device> devices;
  GPUPART_FIELDS(hand_over, is_return, devices)
  using Message = wire::ReceiptEntry;
};

std::string ReceiptKey(const std::string& id) { return "receipt/" + id; }

// A record's units were all handed over together.
void MoveEvidence(std::vector<UnitRecord>& units, bool is_return, Change& change) {
  ReceiptEntry entry{.is_return = is_return};
  for (UnitRecord& unit : units) {
    const std::vector<Evidence> evidence = std::exchange(unit.evidence, {});
    if (!unit.hand_over) continue;
    entry.hand_over = *unit.hand_over;
    for (const FunctionRecord& function : unit.functions) {
      auto& device = entry.devices.emplace_back(
          ReceiptEntry::Device{function.address, function.kind, function.part});
      std::ranges::copy_if(evidence, std::back_inserter(device.evidence),
                           [&](const Evidence& each) {
                             return each.address.value_or(function.address) == function.address;
                           });
    }
  }
  if (entry.devices.empty()) return;
  // The start tells the allocations with one id apart.
  const int64_t start_ms = entry.hand_over.created_unix_ms;
  const std::vector<std::string> keys = {ReceiptKey(entry.hand_over.allocation_id)};
  const int64_t end_ms = is_return ? std::max(start_ms, UnixMilliseconds()) : kOpenEnded;
  change.journal.push_back({keys, start_ms, end_ms, Encode(entry)});
}

}  // namespace

void OpenReceipts(Allocation& allocation, Change& change) {
  if (allocation.former)
    AddToReceipts(
        allocation.former->units,
        [](const UnitRecord&) {
          return Evidence{"outcome", Evidence::Result::kDone, "handed over again"};
        },
        change);
  const HandOverId id{allocation.id, allocation.created_unix_ms, UnixMilliseconds()};
  for (UnitRecord& unit : allocation.units) unit.hand_over = id;
  MoveEvidence(allocation.units, /*is_return=*/false, change);
}

void CloseReceipts(const Allocation& allocation, Change& change) {
  const int64_t start_ms = allocation.created_unix_ms;
  change.journal.push_back(
      {{ReceiptKey(allocation.id)}, start_ms, std::max(start_ms, UnixMilliseconds())});
}

void AddToReceipts(std::vector<UnitRecord>& units,
                   const std::function<Evidence(const UnitRecord&)>& outcome_of, Change& change) {
  for (UnitRecord& unit : units) unit.evidence.push_back(outcome_of(unit));
  MoveEvidence(units, /*is_return=*/true, change);
}

// A condition's message can name other allocations, so only its reason goes in.
Evidence OutcomeOf(const std::optional<Condition>& cause) {
  if (!cause) return {"outcome", Evidence::Result::kDone, "back with the host"};
  if (cause->type == Condition::Type::kWaiting)
    return {"outcome", Evidence::Result::kDone, "held back: " + cause->reason};
  return {"outcome", Evidence::Result::kFailed, "quarantined: " + cause->reason};
}

absl::StatusOr<std::vector<Receipt>> ReadReceipts(Store& store, const std::string& id,
                                                  int64_t before_unix_ms) {
  ASSIGN_OR_RETURN(
      const std::vector<JournalEntry> newest,
      store.Read(
          {.keys = {ReceiptKey(id)}, .to_ms = before_unix_ms, .limit = 1, .newest_first = true}));
  if (newest.empty()) return std::vector<Receipt>();
  const int64_t created = newest[0].start_ms;
  ASSIGN_OR_RETURN(
      const std::vector<JournalEntry> entries,
      store.Read({{ReceiptKey(id)}, created, created + 1, {created, 0}, kMostReceiptEntries}));
  std::map<std::pair<int64_t, PciAddress>, Receipt> receipts;
  for (const JournalEntry& stored : entries) {
    ASSIGN_OR_RETURN(const ReceiptEntry entry, Decode<ReceiptEntry>(stored.body));
    for (const ReceiptEntry::Device& device : entry.devices) {
      Receipt& receipt =
          receipts
              .try_emplace({entry.hand_over.unix_ms, device.address},
                           Receipt{device.address, device.kind, device.part, entry.hand_over})
              .first->second;
      std::ranges::copy(device.evidence,
                        std::back_inserter(entry.is_return ? receipt.after : receipt.before));
    }
  }
  const auto all = std::views::values(receipts);
  return std::vector<Receipt>(all.begin(), all.end());
}

}  // namespace gpupart
