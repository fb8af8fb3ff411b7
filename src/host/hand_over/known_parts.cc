#include "gpupart/host/known_parts.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <map>
#include <ranges>
#include <tuple>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/events.h"
#include "gpupart/host/terms.h"
#include "gpupart/topology/topology.h"
#include "store/store.pb.h"

namespace gpupart {
namespace {

// Every GPU and NIC that can be handed out, or has VFs that can.
std::vector<KnownPart> PresentParts(const Parts& parts) {
  std::map<PciAddress, KnownPart> present;
  for (const Unit& unit : parts.topology->units()) {
    for (const PciAddress& function : unit.functions) {
      const Device& device = parts.topology->At(function);
      const Device* card = parts.topology->Find(device.physical_function.value_or(function));
      if (card == nullptr ||
          (card->kind != DeviceKind::kGpu && std::ranges::count(unit.nics, function) == 0))
        continue;
      present.try_emplace(card->address,
                          KnownPart{"", parts.PartAt(*card), card->kind, card->address});
    }
  }
  const auto all = std::views::values(present);
  return {all.begin(), all.end()};
}

// Lower for a likelier match; nothing for none. A part without a name is told only by its place.
std::optional<int> Distance(const KnownPart& known, const KnownPart& present) {
  const PartMatch match = ComparePart(known.part, present.part);
  const bool in_place = known.address == present.address;
  if (match == PartMatch::kSame && known.address.function == present.address.function)
    return in_place ? 0 : 1;
  if (match != PartMatch::kDifferent && in_place && known.removed_unix_ms == 0) return 2;
  return std::nullopt;
}

std::string NameOf(const KnownPart& known) {
  const PartIdentity& part = known.part;
  return absl::StrCat(known.kind == DeviceKind::kGpu ? "the GPU " : "the NIC ",
                      !part.uuid.empty()     ? part.uuid
                      : !part.serial.empty() ? part.serial
                                             : part.ids);
}

// People write a serial number with dashes, with colons or with neither, and a UUID with or without
// "GPU-".
std::string Bare(absl::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(name)),
                             {{"gpu-", ""}, {"0x", ""}, {"-", ""}, {":", ""}});
}

}  // namespace

Event EventAbout(const KnownPart& part, const char* type, const std::string& what) {
  return {.type = type,
          .message = absl::StrCat(part.address.ToString(), " ", what),
          .addresses = {part.address},
          .devices = {{part.address, part.part.uuid, part.part.serial}}};
}

KnownParts::KnownParts(const Gpus& gpus, const Ledger& ledger, Store& store,
                       std::vector<KnownPart> stored)
    : gpus_(gpus), ledger_(ledger), store_(store) {
  parts_.Set(std::move(stored));
  store.BeforeCommit([this](Writes& writes) { FileEvents(writes); });
}

absl::Status KnownParts::Follow() {
  const MutexLock lock(mutex_);
  const std::shared_ptr<const Parts> now = gpus_.Latest();
  if (now == followed_) return absl::OkStatus();
  std::vector<KnownPart> known = *All();
  const size_t known_before = known.size();
  std::vector<KnownPart> unmatched = PresentParts(*now);
  std::vector<bool> seen(known_before);
  Writes writes;
  // An arrival's event goes into the history here, since FileEvents does not know the part yet.
  const auto announce = [&](const KnownPart& part, const char* type, const std::string& what) {
    Event& event = writes.events.emplace_back(EventAbout(part, type, what));
    event.unix_ms = UnixMilliseconds();
    event.history_only = known_before == 0;
    writes.journal.push_back(
        {{part.key}, event.unix_ms, event.unix_ms, Encode<Event, wire::Event>(event)});
  };

  std::vector<std::pair<size_t, std::string>> arrivals;
  for (int distance = 0; distance <= 2; ++distance) {
    std::erase_if(unmatched, [&](const KnownPart& present) {
      for (size_t index = 0; index < known_before; ++index) {
        KnownPart& part = known[index];
        if (seen[index] || Distance(part, present) != distance) continue;
        seen[index] = true;
        if (part.removed_unix_ms != 0) part.due.insert(CheckProgram::When::kIntake);
        if (part.removed_unix_ms != 0 || part.address != present.address)
          arrivals.emplace_back(index, ", which was last at " + part.address.ToString());
        part.address = present.address;
        part.removed_unix_ms = 0;
        if (!present.part.uuid.empty()) part.part.uuid = present.part.uuid;
        if (!present.part.serial.empty()) part.part.serial = present.part.serial;
        return true;
      }
      return false;
    });
  }
  for (size_t index = 0; index < known_before; ++index) {
    if (seen[index] || known[index].removed_unix_ms != 0) continue;
    known[index].removed_unix_ms = UnixMilliseconds();
    announce(known[index], event::kDeviceRemoved, "no longer has " + NameOf(known[index]));
  }
  for (KnownPart& part : unmatched) {
    part.key = absl::StrCat("part/", part.address.ToString(), "/", UnixMilliseconds());
    part.due = {CheckProgram::When::kIntake};
    part.idle_check_unix_ms = UnixMilliseconds();
    arrivals.emplace_back(known.size(), "");
    known.push_back(part);
  }
  for (const auto& [index, origin] : arrivals)
    announce(known[index], event::kDeviceArrived,
             absl::StrCat("now has ", NameOf(known[index]), origin));

  const std::shared_ptr<const std::vector<KnownPart>> before = All();
  for (size_t index = 0; index < known.size(); ++index) {
    Row row = RowOf(known[index], known[index].key);
    if (index >= known_before || row.body != Encode((*before)[index]))
      writes.put.push_back(std::move(row));
  }
  if (!writes.put.empty()) RETURN_IF_ERROR(store_.Commit(std::move(writes)));
  parts_.Set(std::move(known));
  followed_ = now;
  return absl::OkStatus();
}

void KnownParts::Trim(const JournalLimits& limits) {
  constexpr int kMostBatches = 20;
  for (int batch = 0; batch < kMostBatches; ++batch) {
    const Dropped dropped = store_.Trim(limits).value_or(Dropped());
    if (dropped.entries == 0) return;
    const MutexLock lock(mutex_);
    if (!dropped.for_room || Clock::now() < quiet_until_) continue;
    quiet_until_ = Clock::now() + std::chrono::days(1);
    store_.Announce({event::kHistoryDropped, Event::Severity::kWarning,
                     absl::StrCat("the state file has reached ", limits.bytes >> 20,
                                  " MiB, so the oldest receipts, usage and history are being "
                                  "dropped; raise history.max_mib to keep more")});
  }
}

std::optional<KnownPart> KnownParts::At(const PciAddress& address) const {
  const auto parts = All();
  for (const KnownPart& part : *parts) {
    if (part.address == address && part.removed_unix_ms == 0) return part;
  }
  return std::nullopt;
}

absl::StatusOr<std::vector<KnownPart>> KnownParts::Find(const std::string& name) const {
  const auto parts = All();
  std::vector<KnownPart> found;
  if (const absl::StatusOr<PciAddress> address = PciAddress::Parse(name); address.ok()) {
    if (const KnownPart* part = PartOf(*parts, {*address})) found.push_back(*part);
  } else if (const std::string bare = Bare(name); !bare.empty()) {
    std::ranges::copy_if(*parts, std::back_inserter(found), [&](const KnownPart& each) {
      return Bare(each.part.uuid) == bare || Bare(each.part.serial) == bare;
    });
  }
  // More would be cards whose maker has given them all one serial number.
  constexpr size_t kMostFunctions = 8;
  if (found.size() > kMostFunctions)
    return Error(Reason::kInvalidRequest, found.size(), " devices have the serial number ",
                 Quote(name), "; give an address");
  if (!found.empty()) return found;
  return Error(Reason::kUnknownDevice, "this host has not had a GPU or NIC ", Quote(name),
               "; give a PCI address, a UUID or a serial number from \"gpupartctl topology\"");
}

absl::Status KnownParts::Edit(const std::string& key, const std::function<void(KnownPart&)>& edit,
                              std::vector<Event> events) {
  const MutexLock lock(mutex_);
  std::vector<KnownPart> parts = *All();
  KnownPart& part = *std::ranges::find(parts, key, &KnownPart::key);
  const std::string before = Encode(part);
  edit(part);
  Row row = RowOf(part, key);
  if (row.body == before && events.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(store_.Commit({.put = {std::move(row)}, .events = std::move(events)}));
  parts_.Set(std::move(parts));
  return absl::OkStatus();
}

// Without a name it is the part at the address, or else the one that left it last. A VF stands for
// its card.
const KnownPart* KnownParts::PartOf(const std::vector<KnownPart>& parts,
                                    const EventDevice& device) const {
  const std::shared_ptr<const Topology> topology = gpus_.Latest()->topology;
  const Device* function = topology->Find(device.address);
  const PciAddress address =
      function != nullptr ? function->physical_function.value_or(device.address) : device.address;
  const KnownPart* best = nullptr;
  std::tuple<bool, bool, int64_t> best_rank;
  for (const KnownPart& each : parts) {
    const PartMatch match = ComparePart({each.part.ids, device.serial, device.uuid}, each.part);
    if (match == PartMatch::kDifferent || (match != PartMatch::kSame && each.address != address))
      continue;
    const std::tuple rank(match == PartMatch::kSame, each.address == address,
                          each.removed_unix_ms == 0 ? kOpenEnded : each.removed_unix_ms);
    if (best == nullptr || rank > best_rank) std::tie(best, best_rank) = std::pair(&each, rank);
  }
  return best;
}

void KnownParts::FileEvents(Writes& writes) const {
  // The event that ends each of these moves says as much, and Follow files its own.
  static const std::set<std::string> kNotFiled = {event::kPreparing,     event::kReleasing,
                                                  event::kResetting,     event::kDeviceArrived,
                                                  event::kDeviceRemoved, event::kResizing};
  const auto parts = All();
  for (Event& event : writes.events) {
    const AllocationPtr allocation = ledger_.Find(event.allocation_id);
    if (allocation && event.tenant.empty()) event.tenant = RequestOf(*allocation).tenant;
    // That one has the labels of its own commit, which the ledger does not show yet.
    if (allocation && event.type != event::kUpdated) event.labels = RequestOf(*allocation).labels;
    if (event.devices.empty()) {
      for (const PciAddress& address : event.addresses) event.devices.push_back({address});
    }
    JournalEntry entry{.start_ms = event.unix_ms, .end_ms = event.unix_ms};
    for (EventDevice& device : event.devices) {
      const KnownPart* part = PartOf(*parts, device);
      if (part == nullptr) continue;
      device = {device.address, part->part.uuid, part->part.serial};
      entry.keys.push_back(part->key);
    }
    if (entry.keys.empty() || kNotFiled.contains(event.type)) continue;
    // A count that has grown takes the place of the last.
    if (event.errors)
      entry.name = absl::StrCat(event.unix_ms, "/", entry.keys[0], "/", event.errors->source, "/",
                                event.errors->code);
    entry.body = Encode<Event, wire::Event>(event);
    writes.journal.push_back(std::move(entry));
  }
}

}  // namespace gpupart
