#include "gpupart/host/health.h"

#include <algorithm>
#include <iterator>
#include <thread>

#include "gpupart/base/status.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/faults.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/device.h"

namespace gpupart {
namespace {

using enum HealthAction;

// The AER counters are read this often even if the kernel has logged nothing.
constexpr unsigned kPassesPerAerReading = 12;
constexpr Milliseconds kSecondLookPause(100);

// A GPU is neither unbound nor reset while it has a ready slice.
bool HasReadySlice(const LedgerSnapshot& ledger, const PciAddress& gpu) {
  return std::ranges::any_of(ledger.allocations, [&](const auto& entry) {
    const Allocation& record = *entry.second;
    return SliceOf(record) && record.phase == Allocation::Phase::kReady &&
           record.Gpus().front() == gpu;
  });
}

}  // namespace

Health::Health(PciBus& bus, Gpus& gpus, Ledger& ledger, Observer& observer, HealthOptions options,
               HealthNotes notes)
    : bus_(bus),
      gpus_(gpus),
      ledger_(ledger),
      observer_(observer),
      findings_(bus, ledger, observer, std::move(notes)),
      log_(bus.OpenKernelLog(findings_.notes().next_log_record)) {
  SetOptions(std::move(options));
}

void Health::Resume() {
  const MutexLock lock(mutex_);
  port_faults_ = findings_.notes().port_faults;
  // The last daemon may have stopped in the middle of a reset.
  std::vector<PciAddress> interrupted;
  const LedgerSnapshot ledger = ledger_.Snapshot();
  for (const RecordPtr& record : ledger.Records()) {
    const AllocationPtr allocation = ledger_.Find(record->id);
    if (!record->HasSteps() || (allocation && allocation->phase == Allocation::Phase::kReady))
      continue;
    std::ranges::copy(DisturbedBy(*record, ledger), std::back_inserter(interrupted));
  }
  for (const PciAddress& device : interrupted) ++devices_[device].disturbances;
  ReadLog();
  Settle(interrupted);
  findings_.Commit().IgnoreError();
}

void Health::Poll() {
  std::vector<PciAddress> devices;
  {
    const MutexLock lock(mutex_);
    ReadLog();
    devices = ListDevices();
    const bool all_are_due = passes_++ % kPassesPerAerReading == 0;
    for (const PciAddress& device : devices)
      all_are_due ? ReadAer(device) : ReadAerIfLogged(device);
    findings_.Commit().IgnoreError();
  }
  in_doubt_ = ObserveLinks(devices);
}

void Health::CatchUp() {
  const MutexLock lock(mutex_);
  ReadLog();
  findings_.Commit().IgnoreError();
}

void Health::AddConditions(const Allocation& allocation, std::vector<Condition>& conditions) const {
  if (quarantines_.Get()->version != ledger_.Version()) {
    const LedgerSnapshot now = ledger_.Snapshot();
    // Another thread may have got there with a newer one.
    quarantines_.Update([&](LedgerSnapshot& kept) {
      if (now.version > kept.version)
        kept = {.quarantines = now.quarantines, .version = now.version};
    });
  }
  const std::optional<Concern> fault =
      GravestFault(*quarantines_.Get(), allocation.boot_id, allocation.Functions());
  if (!fault) return;
  conditions.emplace_back(CauseFor(*fault)).message =
      fault->message + "; the allocation stays as it is until it is released";
}

absl::Status Health::Confirm(const Record& record) {
  const MutexLock lock(mutex_);
  ReadLog();
  // The others' counters were read when their steps ended.
  for (const UnitRecord& unit : record.units) {
    if (unit.warm) ReadAerIfLogged(unit.Lead().address);
  }
  findings_.Commit().IgnoreError();
  const std::optional<Concern> fault = findings_.FaultOf(record.Functions(), record.id);
  return fault ? Error(Reason::kHardwareFailed, fault->message) : absl::OkStatus();
}

// The watch would find the same a moment later.
void Health::Diagnose(const UnitRecord& unit, Condition& fault) {
  for (const LinkReading& reading : ReadLinks(WatchedAmong(*bus_.topology(), unit.Addresses()))) {
    if (!reading.answers) fault = CauseFor({kRestartHost, fault.message});
  }
}

std::function<void()> Health::BeginSteps(const Work& work) {
  const MutexLock lock(mutex_);
  // What came before is judged first, so that it is not taken for the daemon's doing.
  ReadLog();
  std::vector<PciAddress> devices = DisturbedBy(work.record, ledger_.Snapshot());
  for (const PciAddress& device : devices) {
    ReadAer(device);
    ++devices_[device].disturbances;
    if (work.occasion == Occasion::kMend) findings_.ForgetFault(device);
  }
  findings_.Commit().IgnoreError();

  return [this, devices = std::move(devices)] {
    const MutexLock ending(mutex_);
    ReadLog();
    Settle(devices);
    findings_.Commit().IgnoreError();
  };
}

// What it finds gets a quarantine of its own. So it fails only if the disk does not take that.
void Health::CheckReturned(Work& work, const UnitFilter& due) {
  // After a reboot, its addresses may be other devices'.
  if (work.occasion == Occasion::kReturn && work.record.boot_id != bus_.boot_id()) return;
  const std::vector<UnitRecord*> units = work.Units(due);
  if (units.empty() ||
      (SliceOf(work.record) && HasReadySlice(ledger_.Snapshot(), units.front()->Lead().address)))
    return;
  std::vector<PciAddress> functions;
  for (const UnitRecord* unit : units)
    std::ranges::copy(unit->Addresses(), std::back_inserter(functions));
  const std::vector<PciAddress> devices = WatchedAmong(*bus_.topology(), functions);
  if (ObserveLinks(devices, /*just_reset=*/true)) {
    std::this_thread::sleep_for(kSecondLookPause);
    ObserveLinks(devices, /*just_reset=*/true);
  }
  const GpuReports reports = gpus_.AskAll(devices);

  const MutexLock lock(mutex_);
  ReadLog();
  for (const PciAddress& device : devices) {
    findings_.ForgetWarning(device);
    ReadAer(device);
    const Concern answer =
        reports.contains(device) ? JudgeReport(device, reports.at(device)) : Concern();
    findings_.Happened(device, answer.kind.empty() ? "nvml" : answer.kind, answer);
  }
  // The board's GPUs stay out until the host has restarted.
  const auto failed_switches = findings_.notes().failed_switches;
  for (const auto& [name, message] : failed_switches) {
    findings_.LinkIs(PciAddress::Parse(name).value_or(PciAddress()), {kRestartHost, message});
  }
  if (findings_.Commit().ok()) return;
  for (const UnitRecord* unit : units) {
    if (const std::optional<Concern> fault = findings_.FaultOf(unit->Addresses(), work.record.id))
      work.Note(*unit, ErrorWith(Reason::kHardwareFailed, CauseFor(*fault)));
  }
}

std::vector<PciAddress> Health::DisturbedBy(const Record& record,
                                            const LedgerSnapshot& ledger) const {
  if (SliceOf(record) && HasReadySlice(ledger, record.Gpus().front())) return {};
  const std::shared_ptr<const Topology> topology = bus_.topology();
  std::vector<PciAddress> functions = record.Functions();
  // The card goes on serving its other VFs.
  std::erase_if(functions, [&](const PciAddress& function) {
    const Device* device = topology->Find(function);
    return device != nullptr && device->kind == DeviceKind::kNic && device->physical_function;
  });
  return WatchedAmong(*topology, functions);
}

void Health::Settle(const std::vector<PciAddress>& disturbed) {
  for (const PciAddress& device : disturbed) {
    ReadAer(device);
    Tracked& tracked = devices_[device];
    --tracked.disturbances;
    tracked.disturbed_until = Clock::now();
    tracked.strikes = 0;
  }
}

Concern Health::JudgeReport(const PciAddress& gpu, const absl::StatusOr<GpuReport>& report) {
  if (IsHardwareFault(report.status())) {
    return {kResetDevice, std::string(report.status().message())};
  }
  // The fault may be the driver's. No allocation takes a GPU that its driver cannot open.
  if (ReasonOf(report.status()) == Reason::kDriverUnavailable) {
    return {kWatch, std::string(report.status().message())};
  }
  if (report.ok() && report->row_remap_failed) {
    return About(gpu, kInspectHardware, "has bad memory that could not be remapped");
  }
  if (report.ok() && report->row_remap_pending) {
    return About(gpu, kResetDevice, "has bad memory that only a reset will remap");
  }
  return report.ok() ? JudgeNvlinks(gpu, report->facts) : Concern();
}

}  // namespace gpupart
