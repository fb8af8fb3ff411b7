#include "gpupart/host/findings.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "gpupart/base/log.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/events.h"
#include "gpupart/host/faults.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/nvidia/xid_rules.h"
#include "gpupart/store/store.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

using Severity = Event::Severity;

constexpr size_t kMostUnlistedCodes = 16;
constexpr size_t kMostUnstoredEvents = 1000;
constexpr int64_t kCountWindowMs = 60'000;
constexpr auto kRepeatPause = std::chrono::minutes(10);
constexpr auto kWarningLife = std::chrono::hours(1);

// Whether the unit cannot work without the device.
bool DependsOn(const Topology& topology, const Unit& unit, const PciAddress& device,
               bool is_switch) {
  return (is_switch && unit.on_board) ||
         std::ranges::any_of(unit.functions, [&](const PciAddress& function) {
           return WatchedAs(topology, topology.At(function)) == device;
         });
}

// Whether it is a fault of the GPU's memory that the host has seen itself. No program can cause
// one.
bool IsOfMemory(const std::string& kind) {
  static const std::set<std::string> kKinds = {"xid 48",  "xid 64",        "xid 95",
                                               "xid 140", "xid 171",       "xid 172",
                                               "nvml",    "uncorrectable", "poison"};
  return kKinds.contains(kind);
}

// The allocation that has the device, if there is just one.
std::string OwnerOf(const LedgerSnapshot& ledger, const PciAddress& device) {
  std::vector<std::string> owners;
  for (const auto& [id, record] : ledger.allocations) {
    if (std::ranges::count(record->Functions(), device) > 0) owners.push_back(id);
  }
  return owners.size() == 1 ? owners.front() : "";
}

}  // namespace

bool Allowance::Take() {
  const Instant now = Clock::now();
  const Instant until = std::max(spent_until_, now - span_) + pause_;
  if (until > now) return false;
  spent_until_ = until;
  return true;
}

Findings::Findings(const PciBus& bus, Ledger& ledger, Observer& observer, HealthNotes stored)
    : bus_(bus), ledger_(ledger), observer_(observer), stored_(std::move(stored)), notes_(stored_) {
  if (notes_.boot_id != bus_.boot_id())
    notes_ = {.boot_id = bus_.boot_id(),
              .widest_links = stored_.widest_links,
              .most_nvlinks = stored_.most_nvlinks};
}

void Findings::Count(const PciAddress& device, const char* source, const std::string& code,
                     uint64_t times, bool listed) {
  History& history = devices_[device];
  std::pair<std::string, std::string> key(source, code);
  if (!listed && !history.errors.contains(key)) {
    if (history.unlisted_codes < kMostUnlistedCodes) {
      ++history.unlisted_codes;
    } else {
      key.second = "other";
    }
  }
  history.errors[key] += times;

  const CountKey count_key(device, key.first, key.second);
  Event& counted = counts_[count_key];
  if (UnixMilliseconds() - counted.unix_ms >= kCountWindowMs &&
      !counts_grown_.contains(count_key)) {
    counted = {.type = event::kErrorsCounted,
               .allocation_id = OwnerOf(ledger_.Snapshot(), device),
               .addresses = {device},
               .unix_ms = UnixMilliseconds(),
               .errors = ErrorCount{key.first, key.second},
               .history_only = true};
  }
  counted.errors->count += times;
  counted.message =
      absl::StrCat(device.ToString(), " had ",
                   key.first == "aer"    ? "AER"
                   : key.first == "xid"  ? "Xid"
                   : key.first == "sxid" ? "SXid"
                                         : key.first,
                   " ", key.second, ", ", gpupart::Count(counted.errors->count, "time"));
  counts_grown_.insert(count_key);
  observation_stale_ = true;
}

void Findings::Announce(const PciAddress& device, const std::string& kind, const Concern& concern,
                        const std::string& caller) {
  History& history = devices_[device];
  const Instant now = Clock::now();
  std::erase_if(history.quiet_until, [&](const auto& entry) { return entry.second <= now; });
  const std::string& action = HealthActionName(concern.action);
  const std::string key = absl::StrCat(kind, " ", action);
  if (history.quiet_until.contains(key) || events_.size() >= kMostUnstoredEvents ||
      !history.events.Take()) {
    return;
  }
  history.quiet_until[key] = now + kRepeatPause;
  const bool fault = CallsForQuarantine(concern.action);
  events_.push_back({fault ? event::kDeviceFault : event::kDeviceWarning,
                     fault ? Severity::kError : Severity::kWarning,
                     concern.message,
                     OwnerOf(ledger_.Snapshot(), device),
                     {device},
                     caller,
                     action});
}

void Findings::Condemn(const PciAddress& device, const Concern& concern) {
  Concern& fault = faults_[device];
  if (concern.action > fault.action) fault = concern;
  observation_stale_ = true;
  if (concern.action == HealthAction::kRestartHost && IsSwitch(*bus_.topology(), device)) {
    notes_.failed_switches.emplace(device.ToString(), concern.message);
  }
}

void Findings::Happened(const PciAddress& device, const std::string& kind, const Concern& concern,
                        const std::string& caller) {
  if (IsOnlyCounted(concern.action)) return;
  Announce(device, kind, concern, caller);
  observation_stale_ = true;
  History& history = devices_[device];
  if (CallsForQuarantine(concern.action)) {
    Condemn(device, {concern.action, concern.message, kind});
  } else if (concern.action >= history.warning.action) {
    history.warning = concern;
    history.warning_ends = Clock::now() + kWarningLife;
  }
}

void Findings::LinkIs(const PciAddress& device, const Concern& concern) {
  // Its quarantine is its event, so a restart does not announce it again.
  if (CallsForQuarantine(concern.action)) Condemn(device, concern);
  const bool warns = !IsOnlyCounted(concern.action) && !CallsForQuarantine(concern.action);
  const Concern warning = warns ? concern : Concern();
  if (std::exchange(devices_[device].link, warning) == warning) return;
  observation_stale_ = true;
  if (warns) Announce(device, "link", concern, "");
}

void Findings::LogOverran(uint64_t records) {
  if (events_.size() >= kMostUnstoredEvents || !overrun_events_.Take()) return;
  events_.push_back(
      {.type = event::kKernelLogOverrun,
       .severity = Severity::kWarning,
       .message = absl::StrCat("the kernel overwrote ", gpupart::Count(records, "log record"),
                               " before the daemon read them; look for Xids with "
                               "\"journalctl -k\""),
       .recommended_action = HealthActionName(HealthAction::kWatch)});
}

void Findings::SetHasCounters(const PciAddress& device, bool has) {
  observation_stale_ |=
      has ? with_counters_.insert(device).second : with_counters_.erase(device) > 0;
}

void Findings::SetLogProblem(const std::string& problem) {
  if (std::exchange(log_problem_, problem) == problem) return;
  observation_stale_ = true;
  if (!problem.empty()) Log(LogLevel::kWarning, problem);
}

void Findings::Vanished(const UnitRecord& unit, const Concern& concern) {
  vanished_[unit.Lead().address] = {unit, concern};
}

void Findings::ForgetFault(const PciAddress& device) {
  faults_.erase(device);
  observation_stale_ = true;
}

void Findings::ForgetWarning(const PciAddress& device) {
  devices_[device].warning = {};
  observation_stale_ = true;
}

std::optional<Concern> Findings::FaultOf(const std::vector<PciAddress>& functions,
                                         const std::string& except) const {
  const std::shared_ptr<const Topology> topology = bus_.topology();
  for (const auto& [device, fault] : faults_) {
    for (const PciAddress& function : functions) {
      const std::optional<size_t> unit = topology->UnitOf(function);
      if (unit &&
          DependsOn(*topology, topology->units()[*unit], device, IsSwitch(*topology, device))) {
        return fault;
      }
    }
  }
  return GravestFault(ledger_.Snapshot(), notes_.boot_id, functions, except);
}

std::map<PciAddress, Concern> Findings::AddQuarantines(Change& change) const {
  std::map<PciAddress, Concern> waiting;
  if (faults_.empty() && vanished_.empty()) return waiting;
  const HostStatus host = observer_.Status();
  const Topology& topology = host.topology();
  const auto is_new = [&](const std::vector<PciAddress>& functions, const Concern& fault) {
    const std::optional<Concern> known = GravestFault(host.ledger(), notes_.boot_id, functions);
    return !known || known->action < fault.action;
  };
  // Whether the reset that is under way cures the fault remains to be seen.
  const auto is_being_reset = [&](const QuarantinePtr& quarantine) {
    return host.ledger().leased.contains(quarantine->id) && !quarantine->IsWaiting();
  };

  std::map<size_t, Concern> due;
  for (const auto& [device, fault] : faults_) {
    const bool is_switch =
        IsSwitch(topology, device) || notes_.failed_switches.contains(device.ToString());
    for (size_t index = 0; index < topology.units().size(); ++index) {
      const Unit& unit = topology.units()[index];
      if (!DependsOn(topology, unit, device, is_switch)) continue;
      if (std::ranges::any_of(host.units()[index].quarantines, is_being_reset)) {
        waiting[device] = fault;
      } else if (is_new(unit.functions, fault) && fault.action > due[index].action) {
        due[index] = fault;
      }
    }
  }
  const auto add = [&](const UnitRecord& unit, const Concern& fault) -> FaultOrigin& {
    Quarantine& added = change.AddQuarantine(notes_.boot_id, {unit}, CauseFor(fault));
    return added.notes.Edit<FaultOrigin>() = {fault.kind};
  };
  for (const auto& [index, fault] : due) {
    const std::vector<Claim>& claims = host.units()[index].claims;
    FaultOrigin& origin = add(host.Describe(index), fault);
    if (!claims.empty() && !IsOfMemory(fault.kind))
      origin.suspect = RequestOf(*claims.front().allocation).tenant;
  }
  for (const auto& [address, entry] : vanished_) {
    if (is_new({address}, entry.second)) add(entry.first, entry.second);
  }
  return waiting;
}

absl::Status Findings::Commit() {
  Change change{.events = events_};
  for (const CountKey& key : counts_grown_) change.events.push_back(counts_.at(key));
  std::map<PciAddress, Concern> waiting = AddQuarantines(change);
  absl::Status status;
  if (!change.events.empty() || notes_ != stored_) {
    change.rows = {RowOf(notes_)};
    status = ledger_.Commit(std::move(change));
  }
  if (status.ok()) {
    stored_ = notes_;
    events_.clear();
    counts_grown_.clear();
    vanished_.clear();
    observation_stale_ |= faults_ != waiting;
    faults_ = std::move(waiting);
  }
  observation_stale_ |= std::exchange(disk_refuses_, !status.ok()) || disk_refuses_;
  Publish();
  return status;
}

void Findings::Publish() {
  for (auto& [address, history] : devices_) {
    if (history.warning.action != HealthAction::kNone && Clock::now() >= history.warning_ends) {
      ForgetWarning(address);
    }
  }
  if (!std::exchange(observation_stale_, false)) return;
  HealthObservation observation{
      .log_problem = log_problem_, .concerns = faults_, .with_counters = with_counters_};
  const auto show = [&](const PciAddress& address, const Concern& concern) {
    if (concern.action == HealthAction::kNone) return;
    Concern& shown = observation.concerns[address];
    if (concern.action > shown.action) shown = concern;
  };
  for (const auto& [address, history] : devices_) {
    observation.errors[address] = history.errors;
    show(address, history.warning);
    show(address, history.link);
  }
  for (const auto& [name, message] : notes_.failed_switches) {
    show(PciAddress::Parse(name).value_or(PciAddress()), {HealthAction::kRestartHost, message});
  }
  if (disk_refuses_) {
    const std::shared_ptr<const Topology> topology = bus_.topology();
    for (const auto& [device, fault] : faults_) {
      for (const Unit& unit : topology->units()) {
        if (!DependsOn(*topology, unit, device, IsSwitch(*topology, device))) continue;
        observation.unrecorded[unit.functions.front()] = fault.message;
      }
    }
  }
  observer_.PublishHealth(std::move(observation));
}

}  // namespace gpupart
