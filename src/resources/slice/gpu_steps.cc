#include "gpu_steps.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "gpupart/base/clock.h"
#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/nvidia/persistence_daemon.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/topology/device.h"
#include "resources/nvidia/driver_text.h"
#include "resources/nvidia/nvml_mig.h"
#include "resources/nvidia/nvml_vgpu.h"
#include "vgpu_sysfs.h"

namespace gpupart {
namespace {

// A monitoring agent's visit is over within this.
constexpr int kUnbindLockTries = 5;
constexpr Milliseconds kUnbindLockPause(200);
constexpr Milliseconds kAttributeLimit = std::chrono::seconds(10);
constexpr Milliseconds kAttributePause(20);

}  // namespace

absl::StatusOr<bool> GpuSteps::HasSlices() {
  if (!VgpusOf(root_, gpu_.address).empty()) return true;
  const auto is_taken = [&](const PciAddress& vf) {
    const std::string driver = BoundDriver(root_, vf);
    return !driver.empty() && driver != kNvidiaDriver;
  };
  if (std::ranges::any_of(VfsOf(root_, gpu_.address), is_taken)) return true;
  ASSIGN_OR_RETURN(const auto session, NvmlSession::OpenIfPresent(kernel_, gpu_));
  if (session == nullptr) return false;
  ASSIGN_OR_RETURN(const std::vector<MigInstance> instances, ListMigInstances(*session));
  return !instances.empty();
}

absl::Status GpuSteps::RefuseIfSliced(absl::string_view change) {
  ASSIGN_OR_RETURN(const bool sliced, HasSlices());
  if (!sliced) return absl::OkStatus();
  return Error(Reason::kDeviceHeld, gpu_.address, " cannot ", change,
               " while it has other slices; release or remove those first");
}

absl::Status GpuSteps::Finish(const absl::Status& result) {
  const absl::Status restored = RestorePersistence([&] {
    ASSIGN_OR_RETURN(const auto session, NvmlSession::OpenIfPresent(kernel_, gpu_));
    return session != nullptr ? session->SetPersistence(host_.persistence_mode) : absl::OkStatus();
  });
  return result.ok() ? restored : result;
}

absl::Status GpuSteps::SwitchMig(bool on) {
  ASSIGN_OR_RETURN(const auto session, NvmlSession::Require(kernel_, gpu_, DriverUse::kNvmlAlone));
  absl::Status status = SetMigMode(*session, on);
  // Where the change needs a reset, nvidia-persistenced counts as a user.
  if (!status.ok() && ReasonOf(status) == Reason::kDeviceHeld &&
      session->Persistence().value_or(false)) {
    status = session->SetPersistence(false);
    if (status.ok()) status = SetMigMode(*session, on);
  }
  // A mode that is left pending would arrive with someone else's reset.
  if (!status.ok() && on) SetMigMode(*session, false).IgnoreError();
  return status;
}

absl::Status GpuSteps::LeaveMig() {
  absl::Status status = SwitchMig(false);
  if (status.ok() || VfsOf(root_, gpu_.address).empty()) return status;
  // Drivers have been seen to refuse while VFs exist.
  RETURN_IF_ERROR(RunSriovManage(false));
  return SwitchMig(false);
}

absl::Status GpuSteps::ApplyMigMode() {
  MigMode mode;
  {
    ASSIGN_OR_RETURN(const auto session, NvmlSession::Require(kernel_, gpu_));
    ASSIGN_OR_RETURN(mode, ReadMigMode(*session));
  }
  if (!mode.current) RETURN_IF_ERROR(RefuseIfSliced("enter MIG mode"));
  return Finish(mode.current ? absl::OkStatus() : SwitchMig(true));
}

absl::Status GpuSteps::TearDownMig() {
  ASSIGN_OR_RETURN(const bool sliced, HasSlices());
  if (sliced) return absl::OkStatus();
  absl::Status status = LeaveMig();
  if (host_.enabled_vfs > 0) status.Update(RunSriovManage(true));
  return status.ok() ? RestoreSchedule() : status;
}

absl::Status GpuSteps::UndoMigMode() {
  // Only NVIDIA's driver has a MIG mode to change.
  if (BoundDriver(root_, gpu_.address) != kNvidiaDriver) return absl::OkStatus();
  return Finish(TearDownMig());
}

absl::Status GpuSteps::RunSriovManage(bool enable) {
  const auto done = [&] { return VfsOf(root_, gpu_.address).empty() != enable; };
  if (done()) return absl::OkStatus();
  {
    ASSIGN_OR_RETURN(const auto session, NvmlSession::OpenIfPresent(kernel_, gpu_));
    if (session != nullptr) RETURN_IF_ERROR(session->SetPersistence(false));
  }
  const std::string name = gpu_.address.ToString();
  const std::string lead =
      absl::StrCat("cannot ", enable ? "enable" : "disable", " the VFs of ", name, ": ");
  // The program takes the GPU off its driver.
  ASSIGN_OR_RETURN(const UniqueFd turn, PassDriverGate(gpu_.nvml.gate, DriverUse::kUnbind));
  for (int tries = 1;; ++tries) {
    const absl::StatusOr<ProgramResult> result =
        kernel_.RunProgram(gpu_.sriov_manage, {enable ? "-e" : "-d", name});
    if (done()) return absl::OkStatus();
    if (!result.ok()) {
      return Error(Reason::kDriverUnavailable, lead, result.status(),
                   "; install NVIDIA's vGPU Manager, which brings it");
    }
    if (!absl::StrContains(result->output, "Cannot obtain unbindLock")) {
      RETURN_IF_ERROR(CheckAnswers(kernel_, gpu_.address));
      return Error(Reason::kDriverUnavailable, lead, gpu_.sriov_manage, " ended with status ",
                   result->exit_status, " and said ",
                   Quote(absl::StripAsciiWhitespace(result->output)),
                   "; check that SR-IOV is on in the BIOS");
    }
    if (tries == kUnbindLockTries) {
      const std::vector<Holder> holders =
          FindFunctionHolders(kernel_, {gpu_.address})[gpu_.address];
      return Error(Reason::kDeviceHeld, lead, "it is held by ",
                   holders.empty() ? Mention{"a client of NVML"} : MentionOf(holders),
                   "; stop that and try again");
    }
    std::this_thread::sleep_for(kUnbindLockPause);
  }
}

absl::Status GpuSteps::EnableNvidiaVfs() {
  if (VfsOf(root_, gpu_.address).empty()) RETURN_IF_ERROR(RefuseIfSliced("enable its VFs"));
  ASSIGN_OR_RETURN(const bool sliced, HasSlices());
  if (!sliced) {
    const bool on_mig = slice_.kind == Slice::Kind::kMigBackedVgpu;
    if (!on_mig) RETURN_IF_ERROR(LeaveMig());
    RETURN_IF_ERROR(RunSriovManage(true));
    // It rebinds the GPU, which may then have forgotten its settings.
    RETURN_IF_ERROR(on_mig ? SwitchMig(true) : RestoreSchedule());
  }
  for (const Instant deadline = Clock::now() + kAttributeLimit;;) {
    const std::optional<PciAddress> vf = VfOf(root_, gpu_.address, slice_);
    if (vf && OffersVgpus(root_, *vf)) return absl::OkStatus();
    if (Clock::now() >= deadline) {
      return Error(Reason::kDriverUnavailable, "VF ", slice_.vf_index.value_or(0), " of ",
                   gpu_.address,
                   " offers no vGPUs; check that nvidia-vgpu-mgr is running, and turn the VFs off "
                   "and on with ",
                   gpu_.sriov_manage);
    }
    std::this_thread::sleep_for(kAttributePause);
  }
}

absl::Status GpuSteps::RestoreNvidiaVfs() {
  ASSIGN_OR_RETURN(const bool sliced, HasSlices());
  if (sliced) return absl::OkStatus();
  RETURN_IF_ERROR(RunSriovManage(host_.enabled_vfs > 0));
  return RestoreSchedule();
}

absl::Status GpuSteps::SetAutoprobe(bool on) {
  const std::string path = DevicePath(gpu_.address) + "/sriov_drivers_autoprobe";
  const auto is_on = [&] { return ReadNumber(root_ + path).value_or(on ? 1 : 0) != 0; };
  if (is_on() == on) return absl::OkStatus();
  const absl::Status answer = kernel_.Write(path, on ? "1" : "0");
  if (is_on() == on) return absl::OkStatus();
  return DeviceFailure(gpu_.address, "did not take its sriov_drivers_autoprobe", answer);
}

absl::Status GpuSteps::SetPlainVfs(uint32_t count) {
  const auto done = [&] { return VfsOf(root_, gpu_.address).size() == count; };
  if (done()) return absl::OkStatus();
  const absl::Status answer =
      kernel_.Write(DevicePath(gpu_.address) + "/sriov_numvfs", absl::StrCat(count));
  if (done()) return absl::OkStatus();
  const int error = ErrnoOf(answer);
  if (error == ENOENT || error == ENOMEM || error == ERANGE) {
    return Error(Reason::kDriverUnavailable, gpu_.address, " cannot have ", Count(count, "VF"),
                 " (", answer,
                 "); it needs a driver that makes VFs, and SR-IOV turned on in the BIOS");
  }
  return DeviceFailure(gpu_.address, "did not take its sriov_numvfs", answer);
}

absl::Status GpuSteps::EnablePlainVfs() {
  if (VfsOf(root_, gpu_.address).empty()) {
    // The host's driver would take each new VF.
    RETURN_IF_ERROR(SetAutoprobe(false));
    RETURN_IF_ERROR(SetPlainVfs(slice_.vf_count));
  }
  if (VfOf(root_, gpu_.address, slice_)) return absl::OkStatus();
  return Error(Reason::kDeviceHeld, gpu_.address, " was set up with too few VFs to have virtfn",
               slice_.vf_index.value_or(0), "; give it more, or turn them off");
}

absl::Status GpuSteps::RestorePlainVfs() {
  ASSIGN_OR_RETURN(const bool sliced, HasSlices());
  if (sliced) return absl::OkStatus();
  if (host_.enabled_vfs == 0) RETURN_IF_ERROR(SetPlainVfs(0));
  return SetAutoprobe(host_.vf_autoprobe);
}

absl::Status GpuSteps::ApplyVfs() {
  return slice_.kind == Slice::Kind::kVirtualFunction ? EnablePlainVfs()
                                                      : Finish(EnableNvidiaVfs());
}

absl::Status GpuSteps::UndoVfs() {
  if (slice_.kind == Slice::Kind::kVirtualFunction) return RestorePlainVfs();
  const std::string driver = BoundDriver(root_, gpu_.address);
  if (driver != kNvidiaDriver && VfsOf(root_, gpu_.address).empty()) {
    // sriov-manage takes the GPU off its driver for a moment, and may have died then.
    return IsVfioDriver(driver)
               ? absl::OkStatus()
               : DeviceFailure(gpu_.address, "was left off the nvidia driver; bind it again");
  }
  return Finish(RestoreNvidiaVfs());
}

absl::Status GpuSteps::RestoreSchedule() {
  ASSIGN_OR_RETURN(const auto session, NvmlSession::OpenIfPresent(kernel_, gpu_));
  if (session == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<bool> mixed_sizes, ReadMixedSizes(*session));
  ASSIGN_OR_RETURN(const std::optional<Scheduler> scheduler, ReadScheduler(*session));
  // What cannot be read, as under MIG, cannot be set.
  const std::optional<Scheduler> wanted = scheduler ? host_.scheduler : std::nullopt;
  RETURN_IF_ERROR(SetSchedule(*session, mixed_sizes.has_value() && host_.mixed_sizes, wanted));
  // This one was read from the driver, so it must read the same again.
  ASSIGN_OR_RETURN(const std::optional<Scheduler> after, ReadScheduler(*session));
  if (!wanted || after == wanted) return absl::OkStatus();
  return session->NotTaken(nvml::kSuccess, "restore the vGPU scheduler of");
}

absl::Status GpuSteps::ApplySchedule() {
  const bool asks = slice_.mixed_sizes || slice_.scheduler;
  ASSIGN_OR_RETURN(const bool sliced, HasSlices());
  ASSIGN_OR_RETURN(const auto session, asks ? NvmlSession::Require(kernel_, gpu_)
                                            : NvmlSession::OpenIfPresent(kernel_, gpu_));
  if (session == nullptr) return absl::OkStatus();
  if (!sliced) return SetSchedule(*session, slice_.mixed_sizes, slice_.scheduler);
  ASSIGN_OR_RETURN(const std::optional<bool> mixed_sizes, ReadMixedSizes(*session));
  ASSIGN_OR_RETURN(const std::optional<Scheduler> scheduler, ReadScheduler(*session));
  if (slice_.mixed_sizes && mixed_sizes != true) return RefuseIfSliced("enter mixed-size mode");
  if (slice_.scheduler && !Satisfies(scheduler, *slice_.scheduler))
    return RefuseIfSliced("change its scheduler");
  return absl::OkStatus();
}

absl::Status GpuSteps::UndoSchedule() {
  ASSIGN_OR_RETURN(const bool sliced, HasSlices());
  return sliced ? absl::OkStatus() : RestoreSchedule();
}

}  // namespace gpupart
