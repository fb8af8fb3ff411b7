#include "fabric.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <chrono>

#include "description_keys.h"
#include "gpu_state.h"
#include "layout.h"

namespace gpupart::sim {
namespace {

using State = FabricManagerState;

// In the order of FabricManagerState.
constexpr const char* kStateNames[] = {"stopped", "starting", "wrong-mode", "running",
                                       "restart-mode"};
constexpr std::chrono::nanoseconds kRestartWindow = std::chrono::seconds(60);

int64_t NowInNanoseconds() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

void StoreState(Transaction& files, State state) {
  files.PutLine(layout::kFabricState, kStateNames[static_cast<int>(state)]);
}

void StoreActive(Transaction& files, const std::set<uint32_t>& ids) {
  files.PutLine(layout::kActivePartitions, absl::StrJoin(ids, " "));
}

// How a state other than `needed` answers.
nvfm::Code Refusal(const Transaction& files, State needed) {
  const State state = FabricManagerStateOf(files);
  if (state == needed) return nvfm::kSuccess;
  if (state == State::kStopped) return nvfm::kConnectionNotValid;
  if (state == State::kStarting || state == State::kRestartMode) return nvfm::kNotConfigured;
  return nvfm::kNotSupported;
}

const FunctionDescription* GpuOfModule(const HostDescription& host, uint32_t module_id) {
  const auto gpu = std::ranges::find(host.functions, module_id, &FunctionDescription::module_id);
  return gpu == host.functions.end() ? nullptr : &*gpu;
}

// Only Ampere drops the partitions of a missing GPU.
const PartitionDescription* FindOffered(const HostDescription& host, uint32_t id) {
  const auto partition = std::ranges::find(host.partitions, id, &PartitionDescription::id);
  if (partition == host.partitions.end()) return nullptr;
  const bool dropped = host.fabric == FabricGeneration::kAmpere &&
                       GpusOfPartition(host, id).size() != partition->module_ids.size();
  return dropped ? nullptr : &*partition;
}

bool Overlaps(const HostDescription& host, const PartitionDescription& partition,
              const std::set<uint32_t>& ids) {
  return std::ranges::any_of(host.partitions, [&](const PartitionDescription& other) {
    return ids.contains(other.id) &&
           std::ranges::find_first_of(other.module_ids, partition.module_ids) !=
               other.module_ids.end();
  });
}

bool HasRunningVm(const Transaction& files, const HostDescription& host, uint32_t id) {
  return std::ranges::any_of(GpusOfPartition(host, id), [&](const PciAddress& gpu) {
    const auto needs_fabric = [&](const GpuState::Vgpu& vgpu) {
      return vgpu.instance_id == nvml::kNoId && IsUsedByVm(files, vgpu.name);
    };
    return IsUsedByVm(files, gpu.ToString()) ||
           (host.fabric_vgpu_mode &&
            std::ranges::any_of(LoadGpuState(files, gpu.ToString()).vgpus, needs_fabric));
  });
}

// The GPUs of the active partition that has this one; empty if there is none.
std::vector<PciAddress> ActivePeers(const Transaction& files, const HostDescription& host,
                                    const PciAddress& gpu) {
  for (const uint32_t id : ActivePartitionIds(files)) {
    std::vector<PciAddress> gpus = GpusOfPartition(host, id);
    if (std::ranges::count(gpus, gpu) > 0) return gpus;
  }
  return {};
}

// Whether there is one VF of each GPU, in the partition's order.
bool AreVfsOf(const Transaction& files, const HostDescription& host,
              const PartitionDescription& partition, const std::vector<PciAddress>& vfs) {
  return std::ranges::equal(
      partition.module_ids, vfs, [&](uint32_t module_id, const PciAddress& address) {
        const FunctionDescription* gpu = GpuOfModule(host, module_id);
        const std::optional<Device> vf = LoadDevice(files, address.ToString());
        return gpu != nullptr && vf && vf->spec.physical_function == gpu->address;
      });
}

void RecordMigInPartition(Transaction& files, const std::string& gpu) {
  RecordViolation(files, gpu + " was in MIG mode in an active partition of several GPUs");
}

void DescribeGpu(const HostDescription& host, uint32_t module_id, bool linked,
                 nvfm::GpuInfo& info) {
  const bool ampere = host.fabric == FabricGeneration::kAmpere;
  info.physical_id = module_id;
  info.max_nvlinks = ampere ? 12 : 18;
  info.nvlinks_available = linked ? info.max_nvlinks : 0;
  info.nvlink_line_rate_mbps = host.fabric == FabricGeneration::kBlackwell ? 53125 : 26562;
  const FunctionDescription* gpu = GpuOfModule(host, module_id);
  if (!ampere || gpu == nullptr) return;
  const PciAddress& address = gpu->address;
  absl::SNPrintF(info.uuid, sizeof info.uuid, "%s", GpuUuid(host.name, *gpu));
  absl::SNPrintF(info.pci_bus_id, sizeof info.pci_bus_id, "%08X:%02X:%02X.%X", address.domain,
                 address.bus, address.device, address.function);
}

bool IsManagementBridge(const Transaction& files, const Device& device) {
  if (device.spec.class_code >> 16 != 0x02) return false;
  PciAddress sibling = device.spec.address;
  for (sibling.function = 0; sibling.function < 8; ++sibling.function) {
    const auto function = LoadDevice(files, sibling.ToString());
    if (function && absl::StrContains(function->spec.vpd, "SMDL=SW_MNG")) return true;
  }
  return false;
}

// Whether the board's switches have been taken from the host, for a VM that runs its own manager.
bool AreSwitchesOnVfio(const Transaction& files, const HostDescription& host) {
  bool any = false;
  for (const FunctionDescription& function : host.functions) {
    if (!IsNvSwitch(function) && !absl::StrContains(function.vpd, "SMDL=SW_MNG")) continue;
    const auto device = LoadDevice(files, function.address.ToString());
    if (!device || !IsVfioDriver(DriverOf(files, *device))) return false;
    any = true;
  }
  return any;
}

}  // namespace

void StartFabricManager(Transaction& files, State state) {
  files.PutLine(layout::kFabricStarted, NowInNanoseconds());
  if (state == State::kRunning) StoreActive(files, {});
  StoreState(files, state);
}

State FabricManagerStateOf(const Transaction& files) {
  State state = State::kStopped;
  if (!ParseEnum(files.ReadLine(layout::kFabricState), kStateNames, state)) return state;
  int64_t started = 0;
  const bool gave_up = state == State::kRestartMode &&
                       absl::SimpleAtoi(files.ReadLine(layout::kFabricStarted), &started) &&
                       NowInNanoseconds() - started > kRestartWindow.count();
  return gave_up ? State::kStopped : state;
}

std::set<uint32_t> ActivePartitionIds(const Transaction& files) {
  std::set<uint32_t> ids;
  for (const absl::string_view word :
       absl::StrSplit(files.ReadLine(layout::kActivePartitions), ' ')) {
    if (uint32_t id = 0; absl::SimpleAtoi(word, &id)) ids.insert(id);
  }
  return ids;
}

std::vector<PciAddress> GpusOfPartition(const HostDescription& host, uint32_t id) {
  std::vector<PciAddress> gpus;
  const auto partition = std::ranges::find(host.partitions, id, &PartitionDescription::id);
  if (partition == host.partitions.end()) return gpus;
  for (const uint32_t module_id : partition->module_ids) {
    if (const FunctionDescription* gpu = GpuOfModule(host, module_id)) gpus.push_back(gpu->address);
  }
  std::ranges::sort(gpus);
  return gpus;
}

nvfm::Code ListPartitions(const Transaction& files, const HostDescription& host,
                          nvfm::PartitionList& list) {
  if (const nvfm::Code refusal = Refusal(files, State::kRunning)) return refusal;
  const std::set<uint32_t> active = ActivePartitionIds(files);
  list.count = 0;
  list.max_count = host.partitions.size();
  for (const PartitionDescription& partition : host.partitions) {
    if (FindOffered(host, partition.id) == nullptr) continue;
    nvfm::PartitionInfo& info = list.partitions[list.count++];
    info = {.id = partition.id, .is_active = active.contains(partition.id) ? 1U : 0U};
    for (const uint32_t module_id : partition.module_ids) {
      DescribeGpu(host, module_id, partition.module_ids.size() > 1, info.gpus[info.gpu_count++]);
    }
  }
  return nvfm::kSuccess;
}

nvfm::Code Activate(Transaction& files, const HostDescription& host, uint32_t id,
                    const std::optional<std::vector<PciAddress>>& vfs) {
  if (const nvfm::Code refusal = Refusal(files, State::kRunning)) return refusal;
  if (vfs.has_value() != host.fabric_vgpu_mode) return nvfm::kNotSupported;
  const PartitionDescription* partition = FindOffered(host, id);
  if (partition == nullptr || (vfs && !AreVfsOf(files, host, *partition, *vfs)))
    return nvfm::kBadParameter;
  const std::set<uint32_t> active = ActivePartitionIds(files);
  if (Overlaps(host, *partition, active)) {
    return host.fabric == FabricGeneration::kBlackwell ? nvfm::kPartitionIdInUse : nvfm::kInUse;
  }
  if (host.fabric == FabricGeneration::kAmpere) {
    // It trains the links through the GPU driver.
    for (const PciAddress& address : GpusOfPartition(host, id)) {
      const auto gpu = LoadDevice(files, address.ToString());
      if (!gpu || DriverOf(files, *gpu) != kNvidiaDriver) return nvfm::kGenericError;
      if (IsDead(files, *gpu)) return nvfm::kNvlinkError;
    }
  }
  if (!ForcePartition(files, host, id, true).ok()) return nvfm::kGenericError;
  for (size_t index = 0; index < partition->module_ids.size(); ++index) {
    const FunctionDescription* gpu = GpuOfModule(host, partition->module_ids[index]);
    if (gpu == nullptr) continue;
    const std::string name = gpu->address.ToString();
    if (vfs) files.PutLine(layout::kFabricVfs + name, (*vfs)[index].ToString());
    if (partition->module_ids.size() > 1 && LoadGpuState(files, name).mig_mode)
      RecordMigInPartition(files, name);
  }
  return nvfm::kSuccess;
}

nvfm::Code Deactivate(Transaction& files, const HostDescription& host, uint32_t id) {
  if (const nvfm::Code refusal = Refusal(files, State::kRunning)) return refusal;
  if (FindOffered(host, id) == nullptr) return nvfm::kBadParameter;
  std::set<uint32_t> active = ActivePartitionIds(files);
  if (active.erase(id) == 0) {
    return host.fabric == FabricGeneration::kBlackwell ? nvfm::kPartitionIdNotInUse
                                                       : nvfm::kUninitialized;
  }
  if (HasRunningVm(files, host, id)) {
    RecordViolation(files, absl::StrCat("deactivation of partition ", id, " under a running VM"));
  }
  StoreActive(files, active);
  return nvfm::kSuccess;
}

nvfm::Code SetActivated(Transaction& files, const HostDescription& host,
                        const std::set<uint32_t>& ids) {
  if (const nvfm::Code refusal = Refusal(files, State::kRestartMode)) return refusal;
  std::set<uint32_t> accepted;
  for (const uint32_t id : ids) {
    const PartitionDescription* partition = FindOffered(host, id);
    if (partition == nullptr || Overlaps(host, *partition, accepted)) return nvfm::kBadParameter;
    accepted.insert(id);
  }
  for (const uint32_t id : ActivePartitionIds(files)) {
    if (!ids.contains(id) && HasRunningVm(files, host, id)) {
      RecordViolation(
          files, absl::StrCat("partition ", id, " of a running VM was left out of the active set"));
    }
  }
  StoreActive(files, ids);
  StoreState(files, State::kRunning);
  return nvfm::kSuccess;
}

absl::Status ForcePartition(Transaction& files, const HostDescription& host, uint32_t id,
                            bool active) {
  const PartitionDescription* partition = FindOffered(host, id);
  if (partition == nullptr) {
    return Error(Reason::kUnknownPartition, "the simulated host has no partition ", id);
  }
  std::set<uint32_t> ids = ActivePartitionIds(files);
  ids.erase(id);
  if (active) {
    if (Overlaps(host, *partition, ids)) {
      return Error(Reason::kFabricFailed, "partition ", id, " overlaps one of the active ones (",
                   absl::StrJoin(ids, ", "), "); deactivate that first");
    }
    ids.insert(id);
    if (host.fabric == FabricGeneration::kAmpere) {
      for (const PciAddress& gpu : GpusOfPartition(host, id)) {
        files.Remove(layout::kLinksUntrained + gpu.ToString());
      }
    }
  }
  StoreActive(files, ids);
  return absl::OkStatus();
}

bool IsFabricPartInUse(const Transaction& files, const Device& device) {
  const bool bridge = IsManagementBridge(files, device);
  if (!bridge && !IsNvSwitch(device.spec)) return false;
  const auto host = LoadHost(files);
  // With no fabric described, nothing says that a marked bridge is free.
  if (!host.ok() || host->fabric == FabricGeneration::kNone) return bridge;
  const State state = FabricManagerStateOf(files);
  return (state != State::kStopped && state != State::kWrongMode) ||
         !ActivePartitionIds(files).empty();
}

void CheckFabricForVm(Transaction& files, const HostDescription& host,
                      const std::vector<Device>& devices) {
  std::vector<PciAddress> gpus;
  for (const Device& device : devices) {
    if (device.spec.module_id) gpus.push_back(device.spec.address);
  }
  std::ranges::sort(gpus);
  if (host.fabric == FabricGeneration::kNone || gpus.empty()) return;
  const auto board_size = std::ranges::count_if(
      host.functions, [](const auto& function) { return function.module_id.has_value(); });
  if (std::ssize(gpus) == board_size && AreSwitchesOnVfio(files, host)) return;
  if (std::ranges::none_of(ActivePartitionIds(files),
                           [&](uint32_t id) { return GpusOfPartition(host, id) == gpus; })) {
    RecordViolation(files, absl::StrCat("a VM started on ", JoinAddresses(gpus),
                                        ", which is not exactly one active partition"));
  }
  for (const Device& device : devices) {
    if (files.Exists(layout::kStaleSession + device.name)) {
      RecordViolation(files,
                      device.name + " reached a VM with no reset since Fabric Manager started");
    }
    if (!device.spec.module_id || host.fabric != FabricGeneration::kAmpere) continue;
    if (files.Exists(layout::kLinksUntrained + device.name)) {
      RecordViolation(files, "reset of " + device.name + " between activation and VM start");
    } else if (!files.ReadLine(device.Attribute("reset_method")).empty()) {
      RecordViolation(files, "reset of " + device.name +
                                 " between activation and VM start, by VFIO when it was opened");
    }
  }
}

void CheckFabricForVgpu(Transaction& files, const std::string& gpu, const std::string& vf) {
  const absl::StatusOr<HostDescription> host = LoadHost(files);
  const std::optional<Device> device = LoadDevice(files, gpu);
  if (!host.ok() || !host->fabric_vgpu_mode || !device || !device->spec.module_id) return;
  if (ActivePeers(files, *host, device->spec.address).empty() ||
      files.ReadLine(layout::kFabricVfs + gpu) != vf) {
    RecordViolation(files, "a VM started on " + vf + ", with which no partition was activated");
  }
}

void CheckFabricForMig(Transaction& files, const Device& gpu) {
  const absl::StatusOr<HostDescription> host = LoadHost(files);
  if (host.ok() && ActivePeers(files, *host, gpu.spec.address).size() > 1)
    RecordMigInPartition(files, gpu.name);
}

}  // namespace gpupart::sim
