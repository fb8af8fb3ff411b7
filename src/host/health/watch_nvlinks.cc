// The health watch's part for a board's NVLinks. An SXid that is fatal to one port does not say
// which GPU that port leads to, so from then on each GPU's links are counted.
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/faults.h"
#include "gpupart/host/health.h"
#include "gpupart/resources/gpu/vendor.h"

namespace gpupart {

Concern Health::JudgeNvlinks(const PciAddress& gpu, const Facts& facts) {
  // None is active in MIG mode, or on an A100 that is in no partition.
  int active = 0;
  if (std::ranges::count(bus_.topology()->board_gpus(), gpu) == 0 ||
      !facts.contains(kNvlinksFact) || !absl::SimpleAtoi(facts.at(kNvlinksFact), &active) ||
      active == 0)
    return {};
  int& most = findings_.notes().most_nvlinks;
  most = std::max(most, active);
  if (active == most || port_faults_ == 0) return {};
  return {HealthAction::kResetDevice,
          absl::StrCat(gpu.ToString(), " has only ", active, " of its ", most,
                       " NVLinks, after an SXid that was fatal to a port"),
          "nvlink"};
}

void Health::FindDeadNvlinks() {
  const uint32_t faults = port_faults_;
  if (port_faults_searched_ == faults) return;
  const HostStatus host = observer_.Status();
  std::vector<PciAddress> idle = host.topology().board_gpus();
  std::erase_if(idle, [&](const PciAddress& gpu) {
    return host.units()[*host.topology().UnitOf(gpu)].HasRecord() || bus_.IsBusy(gpu);
  });
  const Instant start = Clock::now();
  GpuReports reports = gpus_.AskAll(idle);
  std::erase_if(reports, [](const auto& entry) { return !entry.second.ok(); });

  const MutexLock lock(mutex_);
  // The first round only learns how many links a sound GPU has.
  for (const auto& [gpu, report] : reports) JudgeNvlinks(gpu, report->facts);
  for (const auto& [gpu, report] : reports) {
    if (IsDisturbed(gpu) || devices_[gpu].disturbed_until >= start) continue;
    findings_.Happened(gpu, "nvlink", JudgeNvlinks(gpu, report->facts));
  }
  findings_.Commit().IgnoreError();
  port_faults_searched_ = faults;
}

// The reset that follows might cure the link, but nothing could check that on VFIO.
void Health::Inspect(Work& work) {
  if (work.allocation == nullptr || work.record.extent != Record::Extent::kWhole ||
      work.occasion == Occasion::kAdoption)
    return;
  FindDeadNvlinks();
  const MutexLock lock(mutex_);
  for (const UnitRecord& unit : work.record.units) {
    if (unit.pooled) continue;
    const Concern concern =
        JudgeNvlinks(unit.Lead().address, unit.Lead().notes.Get<InspectedFacts>().facts);
    if (concern.action == HealthAction::kNone) continue;
    work.unit_results[work.IndexOf(unit)].Update(
        ErrorWith(Reason::kHardwareFailed, CauseFor(concern)));
  }
}

// A warm GPU must go back to its driver to have its links counted.
std::string Health::Stamp(const UnitRecord& unit) const {
  const uint32_t faults = port_faults_;
  if (faults == 0 || std::ranges::count(bus_.topology()->board_gpus(), unit.Lead().address) == 0)
    return "";
  return absl::StrCat(" port faults ", faults);
}

}  // namespace gpupart
