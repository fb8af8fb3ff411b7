#include "gpupart/resources/access/container_gpus.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/core/plain_step.h"
#include "gpupart/core/reports.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/topology/device.h"
#include "resources/nvidia/driver_text.h"

namespace gpupart {
namespace {

absl::Status NoHostDriver(const PciAddress& gpu) {
  return Error(Reason::kDriverUnavailable, gpu,
               " has no host driver that offers it to containers; load its maker's driver");
}

// The file "dev" reads "226:128".
std::vector<ContainerDevice> DrmFiles(const std::string& root, const PciAddress& gpu) {
  const std::string folder = root + DevicePath(gpu) + "/drm";
  std::vector<ContainerDevice> files;
  for (const std::string& name : ListDirectory(folder)) {
    const std::pair<std::string, std::string> numbers =
        absl::StrSplit(ReadAttribute(absl::StrCat(folder, "/", name, "/dev")).value_or(""), ':');
    ContainerDevice file{"/dev/dri/" + name};
    if (absl::SimpleAtoi(numbers.first, &file.major) &&
        absl::SimpleAtoi(numbers.second, &file.minor))
      files.push_back(std::move(file));
  }
  return files;
}

absl::StatusOr<GpuFiles> ReadGpuFiles(Kernel& kernel, const PciAddress& gpu) {
  const FailedLooks looks;
  const std::string driver = BoundDriver(kernel.root(), gpu);
  const std::string majors = ReadAttribute(kernel.root() + "/proc/devices").value_or("");
  GpuFiles files;
  if (driver != kNvidiaDriver) {
    files.own = DrmFiles(kernel.root(), gpu);
    if (const auto kfd = driver == "amdgpu" ? MajorOf(majors, "kfd") : std::nullopt)
      files.common = {{"/dev/kfd", *kfd, 0}};
  } else if (const std::optional<uint32_t> minor = NvidiaMinor(kernel.root(), gpu)) {
    files = {{NvidiaGpuFile(*minor)}, NvidiaCommonFiles(majors)};
  }
  RETURN_IF_ERROR(looks.status());
  if (files.own.empty()) return NoHostDriver(gpu);
  return files;
}

}  // namespace

GPUPART_HELPER_CALL(ReadGpuFiles, wire::ReadGpuFiles, gpu);

std::vector<std::unique_ptr<Step>> ContainerGpus::MakeSteps() {
  PlainStep back({.name = kBackToHostStep, .stage = Stage::kGrant, .undo_takes = true});
  back.is_needed = [](const Subject& subject) {
    return subject.allocation != nullptr && IsForContainers(*subject.allocation);
  };
  back.apply = [this](const Target& target) { return GiveToDriver(target); };
  back.undo = [this](const Target& target) {
    // Unless a tenant has had it, it needs no second reset.
    if (!target.unit->dirty || vfio_.IsBound(*target.unit)) return absl::OkStatus();
    // A restart of nvidia-persistenced turns the mode on again.
    RETURN_IF_ERROR(nvidia_.SetPersistence(*target.unit, false));
    return vfio_.Bind(*target.unit);
  };
  back.holds = [this](const Subject& subject) {
    return IsHostDriver(bus_.DriverOf(subject.unit->Lead().address));
  };
  back.if_lost = [](const Subject& subject) {
    return Degraded(condition::kDriverChanged,
                    absl::StrCat("someone else took ", subject.unit->Lead().address.ToString(),
                                 " off its host driver; stop the containers and run \"gpupartctl "
                                 "repair ",
                                 subject.record.id, "\""));
  };
  return StepList(std::move(back));
}

absl::Status ContainerGpus::GiveToDriver(const Target& target) {
  RETURN_IF_ERROR(vfio_.PutBack(*target.unit, target.hold));
  for (FunctionRecord& function : target.unit->functions) {
    if (function.kind != DeviceKind::kGpu) continue;
    const Job job = helpers_.DeviceJob("finding the device files of", {function.address});
    ASSIGN_OR_RETURN(function.notes.Edit<GpuFiles>(),
                     helpers_.Run<ReadGpuFiles>(job, function.address));
  }
  return absl::OkStatus();
}

void ContainerGpus::Inspect(Work& work) {
  if (work.allocation == nullptr || !IsForContainers(*work.allocation)) return;
  for (const UnitRecord& unit : work.record.units) {
    const std::optional<std::string>& driver = unit.Lead().notes.Get<HostSetup>().driver;
    // A dry run does not see which driver a warm GPU came from.
    const bool unknown = !driver || (work.occasion == Occasion::kDryRun && IsVfioDriver(*driver));
    if (!unknown && !IsHostDriver(*driver))
      work.record_result.Update(NoHostDriver(unit.Lead().address));
  }
}

// Also a program that was given the GPU without the CDI spec's hook.
absl::Status ContainerGpus::Exclude(const Subject& subject, Hold& /*hold*/) {
  if (!subject.unit->Has(kBackToHostStep) || !subject.unit->dirty) return absl::OkStatus();
  ASSIGN_OR_RETURN(HolderMap found, holders_.Find(subject.unit->Addresses()));
  for (auto& [address, processes] : found) {
    std::erase_if(processes, IsPersistenceDaemon);
    if (processes.empty()) continue;
    return Error(Reason::kDeviceHeld, address, " is held by ", processes, "; stop that first");
  }
  return absl::OkStatus();
}

void ContainerGpus::Forget(UnitRecord& unit) const {
  for (FunctionRecord& function : unit.functions) function.notes.Erase<GpuFiles>();
}

}  // namespace gpupart
