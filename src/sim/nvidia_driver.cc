#include "nvidia_driver.h"

#include <absl/strings/strip.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>

#include "file_locks.h"
#include "lasting.h"
#include "layout.h"

namespace gpupart::sim {
namespace {

bool DriverIsAtLeast(const Transaction& files, const char* version) {
  return strverscmp(files.ReadLine("root/sys/module/nvidia/version").c_str(), version) >= 0;
}

// A real kernel does not tell us of an unbind, but each bind makes a link with a new inode.
std::string BindingId(const Transaction& files, const Device& gpu) {
  if (!files.Exists(layout::kRealKernel)) return "on";
  struct stat link {};
  return lstat(RealDriverLink(gpu).c_str(), &link) == 0 ? absl::StrCat(link.st_ino) : "unbound";
}

}  // namespace

std::string NvidiaVersion(const HostDescription& host) {
  const auto given = host.driver_versions.find(kNvidiaDriver);
  return given != host.driver_versions.end() ? given->second : kDefaultNvidiaVersion;
}

void AddNvidiaState(Transaction& files, const HostDescription& host) {
  const bool real_kernel = files.Exists(layout::kRealKernel);
  for (const FunctionDescription& function : host.functions) {
    if (!IsNvidiaGpu(function)) continue;
    files.Put(layout::kNvidiaGpus + function.address.ToString(), "");
    if (function.persistence_mode && !real_kernel) files.Put(layout::kPersistenceDaemon, "");
  }
  if (real_kernel) return;
  for (const char* node : {kControlNode, "root/dev/nvidia-uvm", "root/dev/nvidia-modeset"}) {
    files.Put(node, "");
  }
}

bool ModeSettingIsOn(const Transaction& files) {
  return files.ReadLine(layout::kModeSetting) == "Y";
}

std::vector<Device> GpusOnNvidia(const Transaction& files) {
  std::vector<Device> gpus = LoadDevices(files, layout::kNvidiaGpus);
  std::erase_if(gpus, [&](const Device& gpu) { return DriverOf(files, gpu) != kNvidiaDriver; });
  return gpus;
}

UniqueFd AttachThroughControlNode(const Transaction& files, const Device& gpu) {
  if (ActiveSetting(files, gpu, "cc") == "on") return {};
  // A write that hangs on it counts as being inside the driver's removal already.
  if (IsLocked(files, layout::kWriteLocks + gpu.name) || files.ReadLine(UnbindLockOf(gpu)) == "1") {
    return {};
  }
  return OpenLocked(files, layout::kNvidiaGpus + gpu.name, Opener::kHostProgram)
      .value_or(UniqueFd());
}

bool HasNvidiaUsers(const Transaction& files, const Device& gpu) {
  return PersistenceDaemonHolds(files, gpu) || IsLocked(files, HostNode(gpu, kNvidiaDriver)) ||
         IsLocked(files, layout::kNvidiaGpus + gpu.name) ||
         files.Exists(layout::kLostReferences + gpu.name) ||
         (ModeSettingIsOn(files) && !DriverIsAtLeast(files, "580.105"));
}

void BeginNvidiaUnbind(Transaction& files, const Device& gpu) {
  if (!IsLocked(files, layout::kNvidiaGpus + gpu.name)) return;
  RecordViolation(files, "unbind of " + gpu.name + " while a client was attached to it");
  // The GPU leaves the driver's list first, so the client cannot give its reference back.
  if (DriverIsAtLeast(files, "595")) files.Put(layout::kLostReferences + gpu.name, "");
}

void EndNvidiaUnbind(Transaction& files, const Device& gpu) {
  SetKernelPersistence(files, gpu, false);
  if (GpusOnNvidia(files).empty()) files.Put(layout::kPersistenceDaemonList, "");
}

std::string UnbindLockOf(const Device& gpu) {
  return absl::StrCat(layout::kNvidiaProcFiles, gpu.name, "/unbindLock");
}

int SetUnbindLock(Transaction& files, const Device& gpu, const std::string& value) {
  const absl::string_view word = absl::StripSuffix(value, "\n");
  if (word != "0" && word != "1") return EINVAL;
  // It acts when the file is closed, so a refusal shows only in what is read back.
  files.PutLine(UnbindLockOf(gpu), word == "1" && !HasNvidiaUsers(files, gpu) ? 1 : 0);
  return 0;
}

bool InKernelPersistenceMode(const Transaction& files, const Device& gpu) {
  const std::string binding = files.ReadLine(layout::kKernelPersistence + gpu.name);
  return !binding.empty() && binding == BindingId(files, gpu);
}

void SetKernelPersistence(Transaction& files, const Device& gpu, bool enabled) {
  files.PutOrRemove(enabled, layout::kKernelPersistence + gpu.name, BindingId(files, gpu) + "\n");
}

bool PersistenceDaemonRuns(const Transaction& files) {
  return files.Exists(layout::kPersistenceDaemon);
}

bool PersistenceDaemonHolds(const Transaction& files, const Device& gpu) {
  return files.Exists(layout::kPersistence + gpu.name);
}

bool PersistenceDaemonFinds(Transaction& files, const Device& gpu) {
  if (DriverOf(files, gpu) != kNvidiaDriver || ActiveSetting(files, gpu, "cc") == "on")
    return false;
  if (!files.Exists(layout::kPersistenceDaemonList)) return true;
  const std::string seen = files.ReadLine(layout::kPersistenceDaemonList);
  if (seen.empty()) files.PutLine(layout::kPersistenceDaemonList, gpu.name);
  return seen.empty() || seen == gpu.name;
}

void SetDaemonPersistence(Transaction& files, const Device& gpu, bool enabled) {
  const bool holds = enabled && DriverOf(files, gpu) == kNvidiaDriver;
  files.PutOrRemove(holds, layout::kPersistence + gpu.name, "on\n");
}

bool InPersistenceMode(const Transaction& files, const Device& gpu) {
  return PersistenceDaemonHolds(files, gpu) || InKernelPersistenceMode(files, gpu);
}

void SetPersistence(Transaction& files, const Device& gpu, bool enabled) {
  const bool by_daemon =
      enabled && PersistenceDaemonRuns(files) && PersistenceDaemonFinds(files, gpu);
  SetDaemonPersistence(files, gpu, by_daemon);
  SetKernelPersistence(files, gpu, enabled && !by_daemon);
}

}  // namespace gpupart::sim
