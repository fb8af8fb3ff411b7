#include "gpupart/resources/gpu/gpus.h"

#include <algorithm>
#include <functional>
#include <iterator>

#include "gpupart/base/parallel.h"
#include "gpupart/base/status.h"
#include "gpupart/resources/gpu/links.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/resources/vfio/vfio.h"
#include "gpupart/topology/device.h"

namespace gpupart {
namespace {

absl::Status TakeReport(const Work& work, FunctionRecord& gpu,
                        const absl::StatusOr<GpuReport>& report) {
  // Without the maker's tools, a persistence daemon is found and named as a holder instead.
  if (ReasonOf(report.status()) == Reason::kUnsupported) return absl::OkStatus();
  // The reset that follows may be the cure.
  if (work.allocation == nullptr && ReasonOf(report.status()) == Reason::kHardwareFailed)
    return absl::OkStatus();
  RETURN_IF_ERROR(report.status());

  if (work.allocation != nullptr && report->row_remap_failed) {
    return ErrorWith(
        Reason::kHardwareFailed,
        Degraded(condition::kNeedsInspection,
                 gpu.address.ToString() +
                     " has bad memory that could not be remapped; inspect the hardware"));
  }
  // A remap that is only pending is made by the reset, which a slice does not get.
  if (work.allocation != nullptr && work.record.extent == Record::Extent::kPart &&
      report->row_remap_pending)
    return Error(Reason::kHardwareFailed, gpu.address,
                 " has bad memory that only a reset will remap");
  if (!report->uuid.empty()) gpu.part.uuid = report->uuid;
  gpu.notes.Edit<GpuSettings>() = report->settings;
  gpu.notes.Edit<InspectedFacts>().facts = report->facts;
  return absl::OkStatus();
}

}  // namespace

Gpus::Gpus(PciBus& bus, Holders& holders, Store& store, std::vector<GpuVendor*> vendors,
           GpuOptions options, GpuNotes stored)
    : bus_(bus),
      holders_(holders),
      store_(store),
      vendors_(std::move(vendors)),
      options_(std::move(options)),
      notes_(stored),
      stored_notes_(std::move(stored)) {
  const auto follow = [this](std::shared_ptr<const Topology> topology) {
    const MutexLock lock(mutex_);
    topology_ = std::move(topology);
    notes_ = AlignNotes(notes_, *topology_, bus_.boot_id());
    NotesChanged();
  };
  follow(bus_.topology());
  bus_.OnChange(follow);
}

void Gpus::NotesChanged() {
  Parts parts{.boot_id = bus_.boot_id(),
              .topology = topology_,
              .modules = ResolveModules(notes_, *topology_, options_.module_map),
              .firmware = firmware_};
  for (const GpuNote& note : notes_.gpus) {
    parts.gpu_parts[note.address] = note.part;
    if (note.confirmed && firmware_.contains(note.address)) parts.reported.insert(note.address);
  }
  std::erase_if(parts.firmware, [&](const auto& entry) {
    return !parts.reported.contains(entry.first) || parts.gpu_parts[entry.first].uuid.empty();
  });
  if (!options_.links_are_cut) parts.links = FindLinkSets(notes_, *topology_, vendors_);
  parts_.Set(std::move(parts));
  if (notes_ != stored_notes_ && store_.Commit({.put = {RowOf(notes_)}}).ok())
    stored_notes_ = notes_;
}

GpuVendor* Gpus::AskedOf(const PciAddress& gpu) const {
  const auto found = std::ranges::find(vendors_, bus_.DriverOf(gpu), &GpuVendor::driver);
  return found == vendors_.end() ? nullptr : *found;
}

absl::StatusOr<GpuReport> Gpus::Ask(const PciAddress& gpu) {
  GpuVendor* vendor = AskedOf(gpu);
  if (vendor == nullptr) return Error(Reason::kUnsupported, gpu, " is not on its maker's driver");
  absl::StatusOr<GpuReport> report = vendor->Ask(gpu);
  Remember({{gpu, report}});
  return report;
}

GpuReports Gpus::AskTogether(const std::vector<PciAddress>& gpus) {
  std::map<GpuVendor*, std::vector<PciAddress>> by_vendor;
  for (const PciAddress& gpu : gpus) by_vendor[AskedOf(gpu)].push_back(gpu);
  GpuReports reports;
  for (const auto& [vendor, own] : by_vendor) {
    if (vendor != nullptr && own.size() > 1) reports.merge(vendor->AskTogether(own));
  }
  Remember(reports);
  return reports;
}

GpuReports Gpus::AskAll(std::vector<PciAddress> gpus) {
  GpuReports reports = AskTogether(gpus);
  std::erase_if(gpus, [&](const PciAddress& gpu) {
    return !CanAsk(gpu) || !reports.try_emplace(gpu).second;
  });
  InParallel(gpus.size(), [&](size_t index) { reports.at(gpus[index]) = Ask(gpus[index]); });
  return reports;
}

void Gpus::Remember(const GpuReports& reports) {
  if (std::ranges::none_of(reports, [](const auto& entry) { return entry.second.ok(); })) return;
  const MutexLock lock(mutex_);
  for (GpuNote& note : notes_.gpus) {
    const auto asked = reports.find(note.address);
    if (asked == reports.end() || !asked->second.ok()) continue;
    const GpuReport& report = *asked->second;
    if (!report.uuid.empty()) note.part.uuid = report.uuid;
    firmware_[note.address] = {report.vbios_version, report.gsp_version};
    // A link reads as down while its other end is with a tenant, so only a new boot forgets one.
    if (report.nvlink_peers) {
      if (!note.confirmed || !note.nvlink_peers) note.nvlink_peers.emplace();
      note.nvlink_peers->insert(report.nvlink_peers->begin(), report.nvlink_peers->end());
    }
    if (!report.hive.empty()) note.hive = report.hive;
    note.confirmed = true;
    // A hand-over turns it off for a while, so only an inspection shows that the host has.
    note.persistence_mode |= report.settings.persistence_mode;
    if (report.module_id && note.module_source != GpuNote::Source::kFabricManager) {
      note.module_id = report.module_id;
      note.module_source = GpuNote::Source::kNvml;
    }
  }
  NotesChanged();
}

void Gpus::Learn(const std::map<PciAddress, BoardSlot>& slots) {
  const MutexLock lock(mutex_);
  LearnFromFabric(notes_, *topology_, slots);
  NotesChanged();
}

void Gpus::SharePersistenceMode(FunctionRecord& gpu, bool was_read) {
  const MutexLock lock(mutex_);
  const auto note = std::ranges::find(notes_.gpus, gpu.address, &GpuNote::address);
  bool& mode = gpu.notes.Edit<GpuSettings>().persistence_mode;
  if (note == notes_.gpus.end() || note->persistence_mode == mode) return;
  if (was_read) {
    note->persistence_mode = mode;
    NotesChanged();
  } else {
    mode = note->persistence_mode;
  }
}

void Gpus::Inspect(Work& work) {
  if (work.record.extent == Record::Extent::kReservation) return;
  std::vector<PciAddress> cold;
  for (const UnitRecord* unit : work.Units(std::not_fn(&UnitRecord::pooled))) {
    for (const FunctionRecord& function : unit->functions) {
      if (function.kind == DeviceKind::kGpu) cold.push_back(function.address);
    }
  }
  const GpuReports reports = AskAll(cold);

  for (UnitRecord& unit : work.record.units) {
    absl::Status& result = work.unit_results[work.IndexOf(unit)];
    for (FunctionRecord& function : unit.functions) {
      if (unit.pooled || function.kind != DeviceKind::kGpu) continue;
      const auto report = reports.find(function.address);
      const bool was_asked = report != reports.end();
      if (was_asked) result.Update(TakeReport(work, function, report->second));
      // Without the maker's tools, the mode could not be put back.
      if (result.ok() && (!was_asked || ReasonOf(report->second.status()) != Reason::kUnsupported))
        SharePersistenceMode(function, was_asked && report->second.ok());
    }
    if (work.occasion != Occasion::kAdoption)
      result.Update(RefuseIfResetReachesVm(work.record, unit));
  }
}

absl::Status Gpus::Exclude(const Subject& subject, Hold& /*hold*/) {
  return subject.unit->Has(kResetStep) ? RefuseIfResetReachesVm(subject.record, *subject.unit)
                                       : absl::OkStatus();
}

// Only an adoption or an earlier release can have put two allocations in one hive.
absl::Status Gpus::RefuseIfResetReachesVm(const Record& record, const UnitRecord& unit) {
  if (record.extent != Record::Extent::kWhole) return absl::OkStatus();
  const PciAddress& gpu = unit.Lead().address;
  const std::shared_ptr<const Parts> parts = Latest();
  for (const LinkSet& set : parts->links) {
    if (!set.shares_reset || !std::ranges::binary_search(set.gpus, gpu)) continue;
    std::vector<PciAddress> others;
    std::ranges::set_difference(set.gpus, record.Gpus(), std::back_inserter(others));
    ASSIGN_OR_RETURN(const HolderMap holders, holders_.Find(others));
    for (const auto& [other, users] : holders) {
      if (std::ranges::none_of(users, HoldsThroughVfio)) continue;
      return Error(Reason::kDeviceHeld, "the reset of ", gpu, " would reach ", other,
                   " of its XGMI hive, which is held by ", users, "; stop that VM first");
    }
  }
  return absl::OkStatus();
}

// After an operator's reset, the driver must be able to open the GPU.
void Gpus::CheckReturned(Work& work, const UnitFilter& due) {
  if (work.occasion == Occasion::kReturn) return;
  work.ForEachUnit(due, [&](const UnitRecord& unit) {
    for (const FunctionRecord& function : unit.functions) {
      const absl::Status answer =
          function.kind == DeviceKind::kGpu ? Ask(function.address).status() : absl::OkStatus();
      if (ReasonOf(answer) != Reason::kUnsupported) RETURN_IF_ERROR(answer);
    }
    return absl::OkStatus();
  });
}

std::vector<HostCheck> Gpus::TryTools(const GpuReports& reports) {
  std::vector<HostCheck> checks;
  for (GpuVendor* vendor : vendors_) {
    GpuReports own = reports;
    std::erase_if(own, [&](const auto& entry) { return AskedOf(entry.first) != vendor; });
    std::ranges::move(vendor->TryTools(own), std::back_inserter(checks));
  }
  return checks;
}

}  // namespace gpupart
