// The stand-in for libnvidia-ml.so.1.

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "file_locks.h"
#include "gpu_models.h"
#include "gpupart/sim/health.h"
#include "hook.h"
#include "lasting.h"
#include "layout.h"
#include "links.h"
#include "mig.h"
#include "nvidia_driver.h"
#include "nvml_handles.h"
#include "vgpu.h"

namespace gpupart::nvml {
namespace {

using sim::Transaction;

Code Request(const std::string& dir, const sim::Operation& operation, const Action& action) {
  const auto serve = [&](Transaction& files) {
    const auto gpu = sim::LoadDevice(files, operation.target);
    if (!gpu || !sim::IsGpu(gpu->spec) || sim::DriverOf(files, *gpu) != sim::kNvidiaDriver) {
      return kNotFound;
    }
    if (sim::IsDead(files, *gpu)) return kGpuIsLost;
    GpuState state = sim::LoadGpuState(files, gpu->name);
    const GpuState before = state;
    const Code code = action({files, *gpu, state});
    if (state != before) sim::UpdateGpu(files, *gpu, state);
    return code;
  };
  return static_cast<Code>(
      sim::Perform(dir, {.operation = operation, .typical_failure = kUnknown, .action = serve})
          .value_or(kDriverNotLoaded));
}

std::vector<Device> AttachedGpus() {
  const std::scoped_lock lock(library.mutex);
  std::vector<Device> gpus;
  for (OpaqueDevice& device : library.devices) {
    if (device.attachment.valid()) gpus.push_back(&device);
  }
  return gpus;
}

Code HandOut(Device gpu, Device* handle) {
  gpu->expired = false;
  const Code code = OnDevice(gpu, kQuery, true, [](const Target&) { return kSuccess; });
  if (code == kSuccess) *handle = gpu;
  return code;
}

Code ReadSwitch(Device device, const char* name, uint32_t* current, uint32_t* pending) {
  return OnDevice(device, kQuery, current != nullptr && pending != nullptr, [&](const Target& at) {
    const std::string active = sim::ActiveSetting(at.files, at.gpu, name);
    *current = active == "on" ? 1 : 0;
    *pending = sim::PendingSetting(at.files, at.gpu, name) == "on" ? 1 : 0;
    return active.empty() ? kNotSupported : kSuccess;
  });
}

Code SetSwitch(Device device, const char* name, uint32_t enabled) {
  return OnDevice(device, "lasting_mode", enabled <= 1, [&](const Target& at) {
    if (sim::ActiveSetting(at.files, at.gpu, name).empty()) return kNotSupported;
    sim::StoreSetting(at.files, at.gpu, name, enabled != 0 ? "on" : "off");
    return kSuccess;
  });
}

// The GPU of a Grace superchip, whose memory is a NUMA node.
bool HasNumaMemory(const sim::Device& gpu) {
  return gpu.spec.device_id == 0x2342 || gpu.spec.device_id == 0x2345;
}

}  // namespace

Library library;

Code CheckSession(bool arguments_valid) {
  const std::scoped_lock lock(library.mutex);
  if (library.sessions == 0) return kUninitialized;
  return arguments_valid ? kSuccess : kInvalidArgument;
}

Code OnDevice(Device device, const char* operation, bool arguments_valid, const Action& action) {
  const bool usable = IsKept(library.devices, device) && !device->expired;
  if (const Code code = CheckSession(arguments_valid && usable)) return code;
  std::unique_lock lock(library.mutex);
  const std::string dir = library.dir;
  const std::string address = device->address;
  lock.unlock();
  return Request(dir, {operation, address}, action);
}

Code CopyText(const std::string& text, char* buffer, uint32_t size) {
  if (text.size() >= size) return kInsufficientSize;
  memcpy(buffer, text.c_str(), text.size() + 1);
  return kSuccess;
}

constexpr uint32_t kNvlinks = 18;

Code nvmlInitWithFlags(uint32_t flags) {
  if ((flags & ~(kInitTolerateNoGpus | kInitNoAttach)) != 0) return kInvalidArgument;
  const char* dir = getenv(sim::kMachineVariable);
  if (dir == nullptr) return kDriverNotLoaded;
  const std::scoped_lock starting(library.session_mutex);
  std::chrono::milliseconds opening(0);
  const auto start = [&](Transaction& files) {
    const std::scoped_lock lock(library.mutex);
    if (files.List(sim::layout::kNvidiaGpus).empty()) return ErrnoError(ENODEV, "no driver");
    const std::vector<sim::Device> gpus = sim::GpusOnNvidia(files);
    if (gpus.empty() && (flags & kInitTolerateNoGpus) == 0) return ErrnoError(ENODEV, "no GPU");
    // There are no such files on a real kernel.
    const auto open_node = [&](const std::string& path) {
      return sim::OpenLocked(files, path, sim::Opener::kHostProgram).value_or(UniqueFd());
    };
    library.control = open_node(sim::kControlNode);
    if ((flags & kInitNoAttach) != 0) return absl::OkStatus();
    const std::chrono::milliseconds cold_open(
        files.ReadNumber(absl::StrCat(sim::layout::kLatencies, sim::kColdOpen)));
    for (const sim::Device& gpu : gpus) {
      UniqueFd attachment = sim::AttachThroughControlNode(files, gpu);
      if (!attachment.valid()) continue;
      if (cold_open.count() > 0 && !sim::InPersistenceMode(files, gpu)) opening += cold_open;
      library.devices.push_back({.address = gpu.name,
                                 .node = open_node(sim::HostNode(gpu, sim::kNvidiaDriver)),
                                 .attachment = std::move(attachment)});
      // A link is trained only while both ends are on the driver.
      for (const PciAddress& peer : sim::NvlinkPeersOf(*sim::SharedHost(files), gpu.spec.address)) {
        if (std::ranges::count(gpus, peer.ToString(), &sim::Device::name) == 0) continue;
        library.devices.back().nvlink_peers.push_back(peer);
      }
      // The file has the number of an NvlinkFault.
      const bool has_fault = files.ReadLine(sim::layout::kNvlinkFaults + gpu.name) > "0";
      library.devices.back().active_nvlinks = gpu.spec.module_id
                                                  ? kNvlinks - (has_fault ? 1 : 0)
                                                  : library.devices.back().nvlink_peers.size();
    }
    return absl::OkStatus();
  };
  if (library.sessions == 0 && !Transaction::Run(dir, start).ok()) return kDriverNotLoaded;
  std::this_thread::sleep_for(opening);
  const std::scoped_lock lock(library.mutex);
  library.dir = dir;
  ++library.sessions;
  return kSuccess;
}

Code nvmlShutdown() {
  const std::scoped_lock ending(library.session_mutex);
  const std::scoped_lock lock(library.mutex);
  if (library.sessions == 0) return kUninitialized;
  if (--library.sessions > 0) return kSuccess;
  library.devices.clear();
  library.control.reset();
  library.instances.clear();
  library.computes.clear();
  library.vgpus.clear();
  return kSuccess;
}

Code nvmlDeviceGetCount_v2(uint32_t* count) {
  if (const Code code = CheckSession(count != nullptr)) return code;
  *count = AttachedGpus().size();
  return kSuccess;
}

Code nvmlDeviceGetHandleByIndex_v2(uint32_t index, Device* device) {
  const std::vector<Device> gpus = AttachedGpus();
  if (const Code code = CheckSession(device != nullptr && index < gpus.size())) return code;
  return HandOut(gpus[index], device);
}

Code nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, Device* device) {
  const auto address = PciAddress::Parse(bus_id != nullptr ? bus_id : "");
  if (const Code code = CheckSession(address.ok() && device != nullptr)) return code;
  for (Device gpu : AttachedGpus()) {
    if (gpu->address == address->ToString()) return HandOut(gpu, device);
  }
  return kNotFound;
}

Code nvmlDeviceGetNvLinkState(Device device, uint32_t link, uint32_t* active) {
  const bool valid = IsKept(library.devices, device) && link < kNvlinks && active != nullptr;
  if (const Code code = CheckSession(valid)) return code;
  if (device->active_nvlinks == 0) return kNotSupported;
  *active = link < device->active_nvlinks ? 1 : 0;
  return kSuccess;
}

Code nvmlDeviceGetNvLinkRemotePciInfo_v2(Device device, uint32_t link, PciInfo* remote) {
  const bool valid = IsKept(library.devices, device) && link < kNvlinks && remote != nullptr;
  if (const Code code = CheckSession(valid)) return code;
  if (link >= device->nvlink_peers.size()) return kNotSupported;
  const PciAddress& peer = device->nvlink_peers[link];
  *remote = {.domain = peer.domain, .bus = peer.bus, .device = peer.device};
  return kSuccess;
}

Code nvmlDeviceGetVbiosVersion(Device device, char* version, uint32_t length) {
  return OnDevice(device, kQuery, version != nullptr, [&](const Target& at) {
    return CopyText(sim::ActiveSetting(at.files, at.gpu, "vbios"), version, length);
  });
}

Code nvmlDeviceGetGspFirmwareVersion(Device device, char* version) {
  return OnDevice(device, kQuery, version != nullptr, [&](const Target& at) {
    // That firmware comes with the driver.
    return CopyText(sim::NvidiaVersion(*sim::SharedHost(at.files)), version, kGspVersionBufferSize);
  });
}

Code nvmlDeviceGetUUID(Device device, char* uuid, uint32_t length) {
  return OnDevice(device, kQuery, uuid != nullptr, [&](const Target& at) {
    if (device->serial == 0) return CopyText(at.gpu.spec.uuid, uuid, length);
    const GpuState::Compute* compute = at.FindCompute(device->serial);
    if (compute == nullptr) return kInvalidArgument;
    return CopyText(sim::MigUuid(at.gpu, *compute), uuid, length);
  });
}

Code nvmlDeviceGetMemoryInfo(Device device, Memory* memory) {
  return OnDevice(device, kQuery, memory != nullptr, [&](const Target& at) {
    const uint64_t bytes = at.model().memory_mib << 20;
    *memory = {.total = bytes, .free = bytes};
    return kSuccess;
  });
}

Code nvmlDeviceGetModuleId(Device device, uint32_t* module_id) {
  return OnDevice(device, kQuery, module_id != nullptr, [&](const Target& at) {
    // A real GPU that is not on a board still gives a number.
    *module_id = at.gpu.spec.module_id.value_or(1);
    return kSuccess;
  });
}

Code nvmlDeviceGetRemappedRows(Device device, uint32_t* corrected, uint32_t* uncorrected,
                               uint32_t* pending, uint32_t* failed) {
  const bool valid =
      corrected != nullptr && uncorrected != nullptr && pending != nullptr && failed != nullptr;
  return OnDevice(device, kQuery, valid, [&](const Target& at) {
    const auto remap =
        static_cast<sim::RowRemap>(at.files.ReadNumber(sim::layout::kRowRemaps + at.gpu.name));
    *pending = remap == sim::RowRemap::kPending ? 1 : 0;
    *failed = remap == sim::RowRemap::kFailed ? 1 : 0;
    *corrected = 0;
    *uncorrected = sim::ActiveSetting(at.files, at.gpu, "remapped_rows").empty() ? 0 : 1;
    return kSuccess;
  });
}

Code nvmlDeviceGetInforomImageVersion(Device device, char* version, uint32_t length) {
  return OnDevice(device, kQuery, version != nullptr,
                  [&](const Target&) { return CopyText("G520.0200.00.05", version, length); });
}

Code nvmlDeviceGetEccMode(Device device, uint32_t* current, uint32_t* pending) {
  return ReadSwitch(device, "ecc", current, pending);
}

Code nvmlDeviceSetEccMode(Device device, uint32_t enabled) {
  return SetSwitch(device, "ecc", enabled);
}

Code nvmlDeviceGetDramEncryptionMode(Device device, DramEncryption* current,
                                     DramEncryption* pending) {
  if (current == nullptr || pending == nullptr) return kInvalidArgument;
  if (current->version != kDramEncryptionVersion || pending->version != kDramEncryptionVersion)
    return kArgumentVersionMismatch;
  return ReadSwitch(device, "dram_encryption", &current->enabled, &pending->enabled);
}

Code nvmlDeviceSetDramEncryptionMode(Device device, const DramEncryption* mode) {
  if (mode == nullptr) return kInvalidArgument;
  return mode->version == kDramEncryptionVersion
             ? SetSwitch(device, "dram_encryption", mode->enabled)
             : kArgumentVersionMismatch;
}

Code nvmlDeviceGetTotalEccErrors(Device device, uint32_t kind, uint32_t counter, uint64_t* count) {
  return OnDevice(device, kQuery,
                  kind <= kUncorrectedErrors && counter <= kLifetimeCounter && count != nullptr,
                  [&](const Target& at) {
                    if (sim::ActiveSetting(at.files, at.gpu, "ecc") != "on") return kNotSupported;
                    *count = kind == kCorrectedErrors
                                 ? std::stoull(sim::ActiveSetting(at.files, at.gpu, "ecc_errors"))
                                 : 0;
                    return kSuccess;
                  });
}

Code nvmlDeviceGetPersistenceMode(Device device, uint32_t* enabled) {
  return OnDevice(device, kQuery, enabled != nullptr, [&](const Target& at) {
    *enabled = sim::InPersistenceMode(at.files, at.gpu) ? 1 : 0;
    return kSuccess;
  });
}

Code nvmlDeviceSetPersistenceMode(Device device, uint32_t enabled) {
  return OnDevice(device, "persistence", enabled <= 1, [&](const Target& at) {
    sim::SetKernelPersistence(at.files, at.gpu, enabled != 0);
    device->expired = enabled == 0 && HasNumaMemory(at.gpu);
    return kSuccess;
  });
}

}  // namespace gpupart::nvml
