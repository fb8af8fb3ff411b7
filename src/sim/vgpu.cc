#include "vgpu.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cerrno>

#include "description_keys.h"
#include "file_locks.h"
#include "gpu_models.h"
#include "layout.h"
#include "mig.h"
#include "nvidia_driver.h"
#include "sysfs_tree.h"
#include "virtual_devices.h"

namespace gpupart::sim {
namespace {

// The NVIDIA GPU that the device is, or is a VF of.
std::optional<Device> GpuOf(const Transaction& files, const Device& device) {
  if (device.spec.vendor_id != kNvidiaVendor) return std::nullopt;
  if (!device.spec.physical_function) return device;
  return LoadDevice(files, device.spec.physical_function->ToString());
}

std::vector<uint32_t> FreeInstances(const GpuState& state, uint32_t profile_id) {
  std::vector<uint32_t> ids;
  for (const GpuState::Instance& instance : state.instances) {
    if (instance.profile_id == profile_id &&
        std::ranges::count(state.vgpus, instance.id, &GpuState::Vgpu::instance_id) == 0) {
      ids.push_back(instance.id);
    }
  }
  return ids;
}

// How many more of the type fit on the GPU.
uint32_t Room(const GpuModel& model, const GpuState& state, const VgpuTypeModel& type) {
  if (type.mig_profile_id) return FreeInstances(state, *type.mig_profile_id).size();
  if (state.mig_mode) return 0;
  uint32_t free_gib = model.board_gib;
  uint32_t same_size = 0;
  for (const GpuState::Vgpu& vgpu : state.vgpus) {
    const uint32_t gib = model.Type(vgpu.type)->memory_gib;
    if (gib != type.memory_gib && !state.mixed_sizes) return 0;
    if (gib == type.memory_gib) ++same_size;
    free_gib -= gib;
  }
  return std::min(free_gib / type.memory_gib,
                  (state.mixed_sizes ? type.max_instances_mixed : type.max_instances) - same_size);
}

std::string VgpuTypeFolder(const std::string& path, const VgpuTypeModel& type) {
  return absl::StrCat(path, "/mdev_supported_types/nvidia-", type.id);
}

void ShowRoom(Transaction& files, const Device& gpu, const GpuState& state, const std::string& name,
              const std::string& path) {
  const GpuModel& model = ModelOf(gpu.spec);
  const auto show = [&](const std::string& file, const std::string& text) {
    if (files.Read(file) != text) files.Put(file, text);
  };
  const uint32_t most = name == gpu.name
                            ? UINT32_MAX
                            : 1 - std::ranges::count(state.vgpus, name, &GpuState::Vgpu::parent);
  std::string creatable = "ID    : vGPU Name\n";
  for (const VgpuTypeModel& type : model.vgpu_types) {
    const uint32_t room = std::min(Room(model, state, type), most);
    if (gpu.spec.vgpu != VgpuInterface::kVendor) {
      show(VgpuTypeFolder(path, type) + "/available_instances", absl::StrCat(room, "\n"));
    } else if (room > 0) {
      absl::StrAppendFormat(&creatable, "%-6d: %s\n", type.id, type.name);
    }
  }
  if (gpu.spec.vgpu == VgpuInterface::kVendor)
    show(path + "/nvidia/creatable_vgpu_types", creatable);
}

// `path` is the folder of the mediated device or of the VF.
void AddVgpu(Transaction& files, const Device& gpu, GpuState state, const VgpuTypeModel& type,
             GpuState::Vgpu vgpu, const std::string& path) {
  CheckMemoryForSlice(files, gpu.name);
  vgpu.type = type.id;
  while (std::ranges::count(state.vgpus, vgpu.placement, &GpuState::Vgpu::placement) > 0)
    ++vgpu.placement;
  files.PutLine(path + "/nvidia/placement_id", vgpu.placement);
  if (type.mig_profile_id) {
    vgpu.instance_id = std::ranges::min(FreeInstances(state, *type.mig_profile_id));
    files.PutLine(path + "/nvidia/gpu_instance_id", vgpu.instance_id);
  }
  state.vgpus.push_back(std::move(vgpu));
  UpdateGpu(files, gpu, state);
}

void DropVgpus(Transaction& files, GpuState& state,
               const std::function<bool(const GpuState::Vgpu&)>& chosen) {
  for (const GpuState::Vgpu& vgpu : state.vgpus) {
    const std::optional<Device> parent =
        chosen(vgpu) ? LoadDevice(files, vgpu.parent) : std::nullopt;
    if (!parent) continue;
    if (vgpu.name != vgpu.parent) {
      RemoveMdev(files, *parent, vgpu.name);
      continue;
    }
    files.PutLine(parent->Attribute("nvidia/current_vgpu_type"), 0);
    files.Remove(parent->Attribute("nvidia/placement_id"));
    files.Remove(parent->Attribute("nvidia/gpu_instance_id"));
    if (parent->spec.iommu_group) RemoveGroupNode(files, absl::StrCat(*parent->spec.iommu_group));
    RemoveDeviceNode(files, parent->path);
  }
  std::erase_if(state.vgpus, chosen);
}

}  // namespace

void UpdateGpu(Transaction& files, const Device& gpu, const GpuState& state) {
  SaveGpuState(files, gpu.name, state);
  if (gpu.spec.vgpu == VgpuInterface::kNone) return;
  if (gpu.spec.vgpu == VgpuInterface::kMdev) return ShowRoom(files, gpu, state, gpu.name, gpu.path);
  const std::string siblings = gpu.path.substr(0, gpu.path.rfind('/') + 1);
  for (const std::string& vf : VfNamesOf(files, gpu)) {
    if (files.Exists(absl::StrCat(
            siblings, vf,
            gpu.spec.vgpu == VgpuInterface::kVendor ? "/nvidia" : "/mdev_supported_types"))) {
      ShowRoom(files, gpu, state, vf, siblings + vf);
    }
  }
}

void OfferVgpus(Transaction& files, const Device& gpu, const Device& function) {
  const bool on_vfs = gpu.spec.vgpu != VgpuInterface::kMdev;
  if (gpu.spec.vgpu == VgpuInterface::kNone || on_vfs == (function.name == gpu.name)) return;
  if (gpu.spec.vgpu == VgpuInterface::kVendor) {
    files.MakeFolder(function.Attribute("nvidia"));
    files.PutLine(function.Attribute("nvidia/current_vgpu_type"), 0);
  } else {
    for (const VgpuTypeModel& type : ModelOf(gpu.spec).vgpu_types) {
      AddMdevType(files, function, absl::StrCat("nvidia-", type.id), type.name);
    }
  }
  ShowRoom(files, gpu, LoadGpuState(files, gpu.name), function.name, function.path);
}

int CreateMediatedVgpu(Transaction& files, const Device& parent, const std::string& type,
                       const std::string& uuid) {
  const std::optional<Device> gpu = GpuOf(files, parent);
  if (gpu && IsDead(files, *gpu)) return EIO;
  const int error = CreateMdev(files, parent, type, uuid);
  if (error != 0 || !gpu || gpu->spec.vgpu == VgpuInterface::kNone) return error;
  const auto id = ParseDecimal(absl::StripPrefix(type, "nvidia-"), UINT32_MAX);
  const std::string name = absl::AsciiStrToLower(uuid);
  AddVgpu(files, *gpu, LoadGpuState(files, gpu->name), *ModelOf(gpu->spec).Type(id.value_or(0)),
          {.parent = parent.name, .name = name}, parent.Attribute(name));
  return 0;
}

int RemoveMediatedVgpu(Transaction& files, const Device& parent, const std::string& uuid) {
  const int error = RemoveMdev(files, parent, uuid);
  if (const std::optional<Device> gpu = GpuOf(files, parent); gpu && error == 0) {
    GpuState state = LoadGpuState(files, gpu->name);
    std::erase_if(state.vgpus, [&](const GpuState::Vgpu& vgpu) { return vgpu.name == uuid; });
    UpdateGpu(files, *gpu, state);
  }
  return error;
}

int SetVgpuType(Transaction& files, const Device& vf, const std::string& value) {
  const std::optional<Device> gpu = GpuOf(files, vf);
  const auto id = ParseDecimal(absl::StripSuffix(value, "\n"), UINT32_MAX);
  if (!gpu || !id) return EINVAL;
  if (IsDead(files, *gpu) || DriverOf(files, *gpu) != kNvidiaDriver) return EIO;
  if (*id == 0) {
    if (IsUsedByVm(files, vf.name)) {
      RecordViolation(files, "removal of the vGPU on " + vf.name + " under a running VM");
      return EBUSY;
    }
    EraseSlices(files, vf);
    return 0;
  }
  const GpuModel& model = ModelOf(gpu->spec);
  const VgpuTypeModel* type = model.Type(*id);
  GpuState state = LoadGpuState(files, gpu->name);
  if (type == nullptr || std::ranges::count(state.vgpus, vf.name, &GpuState::Vgpu::parent) > 0)
    return EINVAL;
  if (Room(model, state, *type) == 0) return EIO;
  if (vf.spec.iommu_group) files.Put(absl::StrCat(layout::kGroupNodes, *vf.spec.iommu_group), "");
  AddDeviceNode(files, vf.path);
  files.PutLine(vf.Attribute("nvidia/current_vgpu_type"), *id);
  AddVgpu(files, *gpu, std::move(state), *type, {.parent = vf.name, .name = vf.name}, vf.path);
  return 0;
}

int SriovManage(Transaction& files, const Device& gpu, bool enable) {
  if (gpu.spec.vgpu == VgpuInterface::kNone || !gpu.spec.sriov ||
      DriverOf(files, gpu) != kNvidiaDriver)
    return ENOTSUP;
  if (IsDead(files, gpu)) return EIO;
  if (files.Exists(gpu.Attribute("virtfn0")) == enable) return 0;
  if (HasSliceInUse(files, gpu)) {
    RecordViolation(files, "sriov-manage on " + gpu.name + ", a slice of which was in use");
    return EBUSY;
  }
  if (InPersistenceMode(files, gpu) || HasNvidiaUsers(files, gpu)) return EBUSY;
  const GpuState before = LoadGpuState(files, gpu.name);
  ForgetSharing(files, gpu);
  UpdateGpu(files, gpu,
            {.mig_mode = before.pending_mig_mode, .pending_mig_mode = before.pending_mig_mode});
  if (enable) {
    for (const Device& vf : EnableVfs(files, gpu, gpu.spec.sriov->total_vfs)) {
      AttachDriver(files, vf, kNvidiaDriver);
      OfferVgpus(files, gpu, vf);
    }
    return 0;
  }
  for (const Device& vf : VfsOf(files, gpu)) {
    const std::string driver = DriverOf(files, vf);
    if (driver.empty()) continue;
    RemoveDriverLinks(files, vf, driver);
    RemoveDriverFiles(files, vf, driver);
  }
  DisableVfs(files, gpu);
  return 0;
}

bool HasSliceInUse(const Transaction& files, const Device& device) {
  const std::optional<Device> gpu = GpuOf(files, device);
  if (!gpu) return false;
  const bool whole = gpu->name == device.name;
  const GpuState state = LoadGpuState(files, gpu->name);
  const auto has_vm = [&](const GpuState::Vgpu& vgpu) {
    return (whole || vgpu.parent == device.name) && IsUsedByVm(files, vgpu.name);
  };
  const auto has_process = [&](const GpuState::Compute& compute) {
    return whole && IsLocked(files, ComputeNode(*gpu, compute));
  };
  return std::ranges::any_of(state.vgpus, has_vm) ||
         std::ranges::any_of(state.computes, has_process);
}

void EraseSlices(Transaction& files, const Device& device) {
  const std::optional<Device> gpu = GpuOf(files, device);
  if (!gpu || !files.Exists(layout::kGpuStates + gpu->name)) return;
  const bool whole = gpu->name == device.name;
  GpuState state = LoadGpuState(files, gpu->name);
  DropVgpus(files, state,
            [&](const GpuState::Vgpu& vgpu) { return whole || vgpu.parent == device.name; });
  if (whole) EraseInstances(files, *gpu, state);
  UpdateGpu(files, *gpu, state);
}

void ForgetSharing(Transaction& files, const Device& device) {
  EraseSlices(files, device);
  if (!files.Exists(layout::kGpuStates + device.name)) return;
  const bool mig =
      ModelOf(device.spec).stores_mig_mode && LoadGpuState(files, device.name).pending_mig_mode;
  UpdateGpu(files, device, {.mig_mode = mig, .pending_mig_mode = mig});
}

}  // namespace gpupart::sim
