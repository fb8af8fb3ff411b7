#include <absl/strings/numbers.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "gpupart/helper/process.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/slice/shared_gpu.h"
#include "gpupart/resources/slice/slice_kinds.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/topology/device.h"
#include "resources/nvidia/driver_text.h"
#include "resources/nvidia/nvml_mig.h"
#include "resources/nvidia/nvml_vgpu.h"
#include "vgpu_sysfs.h"

namespace gpupart {
namespace {

constexpr char kCapabilityFile[] = "/dev/nvidia-caps/nvidia-cap";

absl::Status AddFromNvml(const NvmlSession& session, uint32_t total_vfs, GpuSharing& sharing) {
  nvml::Memory memory{};
  RETURN_IF_ERROR(NVML_TRY(session, "read the memory size of", nvmlDeviceGetMemoryInfo,
                           session.device(), &memory));
  SliceCatalog& catalog = sharing.catalog;
  catalog.memory_mib = memory.total >> 20;
  ASSIGN_OR_RETURN(const MigMode mig, ReadMigMode(session));
  if (mig.supported) {
    ASSIGN_OR_RETURN(catalog.mig_profiles, ListMigProfiles(session, catalog.memory_mib));
  }
  RETURN_IF_ERROR(AddVgpuCatalog(session, total_vfs, catalog));

  GpuSetup& setup = sharing.setup;
  setup.mig_mode = mig.current;
  ASSIGN_OR_RETURN(setup.persistence_mode, session.Persistence());
  ASSIGN_OR_RETURN(setup.scheduler, ReadScheduler(session));
  ASSIGN_OR_RETURN(const std::optional<bool> mixed_sizes, ReadMixedSizes(session));
  setup.mixed_sizes = mixed_sizes.value_or(false);

  ASSIGN_OR_RETURN(const std::vector<MigInstance> instances, ListMigInstances(session));
  for (const MigInstance& instance : instances) sharing.mig_instances.push_back(instance.spot);
  std::ranges::sort(sharing.mig_instances, {}, &MigSpot::start);
  return absl::OkStatus();
}

uint32_t PlainVfs(const std::string& root, const PciAddress& gpu, uint32_t enabled,
                  uint32_t total) {
  const int64_t vendor = ReadNumber(root + DevicePath(gpu) + "/vendor").value_or(0);
  const std::string driver = BoundDriver(root, gpu);
  if ((vendor != kVendorAmd && vendor != kVendorIntel) || !IsHostDriver(driver)) return 0;
  // AMD's gim makes its VFs when it loads, and never on request.
  return enabled > 0 || driver == "gim" ? enabled : total;
}

absl::StatusOr<std::vector<ContainerDevice>> ContainerDevices(const std::string& root,
                                                              const PciAddress& gpu,
                                                              uint32_t instance_id,
                                                              uint32_t compute_id) {
  const auto hidden = [&] {
    return Error(
        Reason::kDriverUnavailable, "the device files of a MIG slice of ", gpu,
        " are not listed; the daemon must be able to read /proc/devices and /proc/driver/nvidia");
  };
  const std::string majors = ReadAttribute(root + "/proc/devices").value_or("");
  const std::optional<uint32_t> minor = NvidiaMinor(root, gpu);
  const std::optional<uint32_t> capabilities = MajorOf(majors, "nvidia-caps");
  if (!minor || !capabilities) return hidden();
  std::vector<ContainerDevice> nodes = NvidiaCommonFiles(majors);
  nodes.insert(nodes.begin(), NvidiaGpuFile(*minor));
  const std::string instance = absl::StrCat(MigCapabilities(root, *minor), "/gi", instance_id);
  for (const std::string& folder : {instance, absl::StrCat(instance, "/ci", compute_id)}) {
    const std::optional<uint32_t> number = CapabilityMinor(folder);
    if (!number) return hidden();
    nodes.push_back({absl::StrCat(kCapabilityFile, *number), *capabilities, *number});
  }
  return nodes;
}

// The session is null, and there is no instance, on a GPU that has left NVIDIA's driver.
struct OpenInstance {
  std::unique_ptr<NvmlSession> session;
  std::optional<MigInstance> instance;
};

absl::StatusOr<OpenInstance> OpenMigInstance(Kernel& kernel, const SharedGpu& gpu,
                                             const Slice& slice) {
  OpenInstance found;
  if (!slice.mig || BoundDriver(kernel.root(), gpu.address) != kNvidiaDriver) return found;
  ASSIGN_OR_RETURN(found.session, NvmlSession::Require(kernel, gpu));
  ASSIGN_OR_RETURN(found.instance, FindMigInstance(*found.session, *slice.mig));
  return found;
}

absl::StatusOr<std::optional<SliceAccess>> FindMigSlice(Kernel& kernel, const SharedGpu& gpu,
                                                        const Slice& slice) {
  ASSIGN_OR_RETURN(const OpenInstance found, OpenMigInstance(kernel, gpu, slice));
  if (!found.instance) return std::nullopt;
  ASSIGN_OR_RETURN(const std::optional<MigDevice> device,
                   FindMigDevice(*found.session, *found.instance));
  if (!device) return std::nullopt;
  SliceAccess access{.mig_uuid = device->uuid};
  ASSIGN_OR_RETURN(access.container_devices,
                   ContainerDevices(kernel.root(), gpu.address, found.instance->id,
                                    device->compute_instance_id));
  return access;
}

// The sysfs folder of what a VM opens; empty if the slice does not exist.
std::string VfioDevicePath(const std::string& root, const PciAddress& gpu, const Slice& slice) {
  if (slice.kind != Slice::Kind::kVirtualFunction) {
    const std::optional<Vgpu> vgpu = FindVgpu(root, gpu, slice);
    return vgpu ? vgpu->Path() : "";
  }
  const std::optional<PciAddress> vf = VfOf(root, gpu, slice);
  return vf && IsVfioDriver(BoundDriver(root, *vf)) ? DevicePath(*vf) : "";
}

}  // namespace

absl::StatusOr<GpuSharing> InspectGpuSharing(Kernel& kernel, const SharedGpu& gpu) {
  const std::string& root = kernel.root();
  const std::string device = root + DevicePath(gpu.address);
  const auto total_vfs = static_cast<uint32_t>(ReadNumber(device + "/sriov_totalvfs").value_or(0));
  const std::vector<PciAddress> vfs = VfsOf(root, gpu.address);
  GpuSharing sharing;
  sharing.setup.enabled_vfs = vfs.size();
  sharing.setup.vf_autoprobe = ReadNumber(device + "/sriov_drivers_autoprobe") != 0;

  ASSIGN_OR_RETURN(const auto session, NvmlSession::OpenIfPresent(kernel, gpu));
  if (session != nullptr) RETURN_IF_ERROR(AddFromNvml(*session, total_vfs, sharing));
  SliceCatalog& catalog = sharing.catalog;
  if (catalog.vgpu_types.empty()) catalog.vgpu_types = MdevTypesOf(root, gpu.address);
  catalog.plain_vfs = PlainVfs(root, gpu.address, vfs.size(), total_vfs);
  if (catalog.plain_vfs > 0) RETURN_IF_ERROR(CheckAnswers(kernel, gpu.address));
  if (const auto bytes = ReadNumber(device + "/mem_info_vram_total"))
    catalog.memory_mib = *bytes >> 20;

  for (const Vgpu& vgpu : VgpusOf(root, gpu.address)) {
    if (vgpu.vf_index) sharing.used_vfs.push_back(*vgpu.vf_index);
    if (!vgpu.mdev_uuid.empty()) sharing.mdev_uuids.push_back(vgpu.mdev_uuid);
  }
  for (uint32_t index = 0; catalog.plain_vfs > 0 && index < vfs.size(); ++index) {
    if (!BoundDriver(root, vfs[index]).empty()) sharing.used_vfs.push_back(index);
  }
  return sharing;
}

absl::StatusOr<std::map<PciAddress, GpuSharing>> InspectGpusSharing(
    Kernel& kernel, const std::vector<SharedGpu>& gpus) {
  // NVML counts its sessions, and opens the GPUs only for the first.
  ASSIGN_OR_RETURN(const auto outer, NvmlSession::Start(kernel, gpus.front().nvml));
  std::map<PciAddress, GpuSharing> all;
  for (const SharedGpu& gpu : gpus) {
    // It would seem to offer nothing. One that is there now cannot leave during the session.
    if (BoundDriver(kernel.root(), gpu.address) != kNvidiaDriver) continue;
    if (auto sharing = InspectGpuSharing(kernel, gpu); sharing.ok())
      all[gpu.address] = *std::move(sharing);
  }
  return all;
}

absl::StatusOr<std::optional<SliceAccess>> FindGpuSlice(Kernel& kernel, const SharedGpu& gpu,
                                                        const Slice& slice) {
  const std::string& root = kernel.root();
  if (slice.kind == Slice::Kind::kMig) return FindMigSlice(kernel, gpu, slice);
  const std::string path = VfioDevicePath(root, gpu.address, slice);
  if (path.empty()) return std::nullopt;
  SliceAccess access{.vf = VfOf(root, gpu.address, slice)};
  access.mediated = path != DevicePath(access.vf.value_or(gpu.address));
  if (int group = 0; absl::SimpleAtoi(LinkName(root + path + "/iommu_group"), &group))
    access.iommu_group = group;
  return access;
}

absl::StatusOr<std::vector<Holder>> FindSliceHolders(Kernel& kernel, const SharedGpu& gpu,
                                                     const Slice& slice) {
  const std::string& root = kernel.root();
  std::vector<Holder> holders;
  if (slice.kind == Slice::Kind::kMig) {
    ASSIGN_OR_RETURN(const OpenInstance found, OpenMigInstance(kernel, gpu, slice));
    if (!found.instance) return holders;
    ASSIGN_OR_RETURN(const std::vector<int> pids, ProcessesIn(*found.session, *found.instance));
    for (const int pid : pids) {
      holders.push_back(
          {pid,
           Printable(
               ReadAttribute(absl::StrCat(root, "/proc/", pid, "/comm")).value_or("a process")),
           absl::StrCat("GPU instance ", found.instance->id)});
    }
    return holders;
  }
  const std::string path = VfioDevicePath(root, gpu.address, slice);
  const std::string group = path.empty() ? "" : LinkName(root + path + "/iommu_group");
  if (group.empty()) return holders;
  std::vector<DeviceNode> nodes = {{"/dev/vfio/" + group}};
  for (std::string& node : VfioDeviceNodes(root, path)) nodes.push_back({std::move(node)});
  holders = kernel.FindHolders(nodes);
  std::erase_if(holders, [](const Holder& holder) { return holder.role == Holder::Role::kHelper; });
  return holders;
}

std::vector<Holder> FindSliceFileHolders(Kernel& kernel, const Slice& slice,
                                         const SliceAccess& access) {
  std::vector<DeviceNode> nodes;
  // A MIG slice shares its other files with the rest of the GPU.
  for (const ContainerDevice& file : access.container_devices) {
    if (file.path.starts_with(kCapabilityFile))
      nodes.push_back({file.path, makedev(file.major, file.minor)});
  }
  if (access.iommu_group) {
    for (std::string& node : VfioDeviceNodes(kernel.root(), VfioFolderOf(slice, access)))
      nodes.push_back({std::move(node)});
  }
  std::vector<Holder> holders = kernel.FindHolders(nodes);
  std::erase_if(holders, [](const Holder& holder) { return holder.role != Holder::Role::kOther; });
  return holders;
}

}  // namespace gpupart
