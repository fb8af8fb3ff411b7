#include "vgpu_sysfs.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/vfio/binding.h"
#include "resources/nvidia/driver_text.h"

namespace gpupart {
namespace {

std::string TypesFolder(const PciAddress& function) {
  return DevicePath(function) + "/mdev_supported_types/";
}

std::string CurrentTypeFile(const PciAddress& vf) {
  return DevicePath(vf) + "/nvidia/current_vgpu_type";
}

std::string TypeIdOf(const std::string& folder) {
  const absl::string_view id = absl::StripPrefix(folder, "nvidia-");
  return !id.empty() && std::ranges::all_of(id, absl::ascii_isdigit) ? std::string(id) : folder;
}

std::vector<Vgpu> VgpusOn(const std::string& root, const PciAddress& function,
                          std::optional<uint32_t> vf_index) {
  std::vector<Vgpu> vgpus;
  const std::string types = root + TypesFolder(function);
  for (const std::string& type : ListDirectory(types)) {
    for (const std::string& uuid : ListDirectory(types + type + "/devices")) {
      vgpus.push_back({function, vf_index, TypeIdOf(type), uuid});
    }
  }
  if (const std::string type = ReadAttribute(root + CurrentTypeFile(function)).value_or("0");
      type != "0") {
    vgpus.push_back({function, vf_index, type});
  }
  return vgpus;
}

absl::Status Refusal(Kernel& kernel, const PciAddress& function, const std::string& what,
                     const absl::Status& answer) {
  RETURN_IF_ERROR(CheckAnswers(kernel, function));
  return Error(Reason::kDriverUnavailable, function, " ", what,
               answer.ok() ? "" : absl::StrCat(" (", answer.message(), ")"),
               "; see the kernel's log, and whether nvidia-vgpu-mgr is running");
}

}  // namespace

std::optional<PciAddress> VfOf(const std::string& root, const PciAddress& gpu, const Slice& slice) {
  return slice.vf_index ? VfOf(root, gpu, *slice.vf_index) : std::nullopt;
}

bool OffersVgpus(const std::string& root, const PciAddress& function) {
  return PathExists(root + CurrentTypeFile(function)) ||
         !ListDirectory(root + TypesFolder(function)).empty();
}

std::vector<VgpuType> MdevTypesOf(const std::string& root, const PciAddress& function) {
  std::vector<VgpuType> types;
  const std::string folder = root + TypesFolder(function);
  for (const std::string& name : ListDirectory(folder)) {
    const std::string type = folder + name;
    if (ReadAttribute(type + "/device_api") != "vfio-pci") continue;
    const int64_t available =
        std::max<int64_t>(ReadNumber(type + "/available_instances").value_or(0), 0);
    types.push_back({.name = Printable(ReadAttribute(type + "/name").value_or(name)),
                     .id = TypeIdOf(name),
                     .max_instances = static_cast<uint32_t>(
                         available + ListDirectory(type + "/devices").size())});
  }
  return types;
}

std::string Vgpu::Path() const {
  return mdev_uuid.empty() ? DevicePath(parent) : "/sys/bus/mdev/devices/" + mdev_uuid;
}

std::vector<Vgpu> VgpusOf(const std::string& root, const PciAddress& gpu) {
  std::vector<Vgpu> vgpus = VgpusOn(root, gpu, std::nullopt);
  uint32_t index = 0;
  for (const PciAddress& vf : VfsOf(root, gpu)) {
    for (Vgpu& vgpu : VgpusOn(root, vf, index++)) vgpus.push_back(std::move(vgpu));
  }
  return vgpus;
}

std::optional<Vgpu> FindVgpu(const std::string& root, const PciAddress& gpu, const Slice& slice) {
  const std::optional<PciAddress> parent = slice.vf_index ? VfOf(root, gpu, slice) : gpu;
  if (!parent) return std::nullopt;
  for (Vgpu& vgpu : VgpusOn(root, *parent, slice.vf_index)) {
    if (vgpu.type_id == slice.vgpu_type_id &&
        (vgpu.mdev_uuid.empty() || absl::EqualsIgnoreCase(vgpu.mdev_uuid, slice.mdev_uuid))) {
      return std::move(vgpu);
    }
  }
  return std::nullopt;
}

std::optional<int64_t> VgpuNumber(const std::string& root, const Vgpu& vgpu,
                                  const char* attribute) {
  return ReadNumber(absl::StrCat(root, vgpu.Path(), "/nvidia/", attribute));
}

absl::StatusOr<Vgpu> CreateVgpu(Kernel& kernel, const PciAddress& gpu, const Slice& slice) {
  const std::string& root = kernel.root();
  if (auto vgpu = FindVgpu(root, gpu, slice)) return *std::move(vgpu);
  const std::optional<PciAddress> parent = slice.vf_index ? VfOf(root, gpu, slice) : gpu;
  if (!parent) return Refusal(kernel, gpu, "lacks the VF for a vGPU", absl::OkStatus());
  if (slice.vf_index && !VgpusOn(root, *parent, slice.vf_index).empty()) {
    return Error(Reason::kDeviceHeld, "the VF ", *parent,
                 " already carries someone else's vGPU; remove that, or try again");
  }

  absl::Status answer;
  bool full = false;
  if (PathExists(root + CurrentTypeFile(*parent))) {
    answer = kernel.Write(CurrentTypeFile(*parent), slice.vgpu_type_id);
    // The list has been seen to hide a type that fits, so it only explains a refusal.
    full = !ListsVgpuType(
        ReadAttribute(root + DevicePath(*parent) + "/nvidia/creatable_vgpu_types").value_or(""),
        slice.vgpu_type_id);
  } else {
    const std::vector<std::string> folders = ListDirectory(root + TypesFolder(*parent));
    const auto folder = std::ranges::find(folders, slice.vgpu_type_id, TypeIdOf);
    if (folder == folders.end()) {
      return Refusal(kernel, *parent, "does not offer the vGPU type " + slice.type,
                     absl::OkStatus());
    }
    const std::string type = TypesFolder(*parent) + *folder;
    answer = kernel.Write(type + "/create", slice.mdev_uuid);
    full = ReadNumber(root + type + "/available_instances") == 0;
  }
  if (auto vgpu = FindVgpu(root, gpu, slice)) return *std::move(vgpu);
  if (full && !VgpusOf(root, gpu).empty()) {
    return Error(Reason::kDeviceHeld, "the vGPUs on ", gpu, " leave no room for a ", slice.type,
                 "; remove one, or ask for another type");
  }
  return Refusal(kernel, *parent, "did not create a vGPU of type " + slice.type, answer);
}

absl::Status RemoveVgpu(Kernel& kernel, const PciAddress& gpu, const Slice& slice) {
  const std::optional<Vgpu> vgpu = FindVgpu(kernel.root(), gpu, slice);
  if (!vgpu) return absl::OkStatus();
  const absl::Status answer = vgpu->mdev_uuid.empty()
                                  ? kernel.Write(CurrentTypeFile(vgpu->parent), "0")
                                  : kernel.Write(vgpu->Path() + "/remove", "1");
  if (!FindVgpu(kernel.root(), gpu, slice)) return absl::OkStatus();
  return Refusal(kernel, vgpu->parent, "did not remove its vGPU", answer);
}

}  // namespace gpupart
