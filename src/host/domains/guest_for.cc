#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/access/container_gpus.h"
#include "gpupart/resources/access/vfio_files.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/slice/slices.h"

namespace gpupart {

namespace {

// `address` names the device in a CDI spec, and `function` is what the VM is given.
absl::Status AddVfioFiles(const PciAddress& address, const PciAddress& function,
                          const std::optional<VfioFiles>& files, Guest& guest) {
  // A device that is not on VFIO yet says nothing about the kernel.
  if (!files) return absl::OkStatus();
  if (guest.options.iommufd && files->device_nodes.empty()) {
    return Error(Reason::kUnsupported,
                 "this host's kernel has no nodes in /dev/vfio/devices, which iommufd needs; leave "
                 "that option out, or boot Linux 6.6 or later with CONFIG_VFIO_DEVICE_CDEV");
  }
  if (!files->driver.empty() && files->driver != "vfio-pci")
    guest.variant_drivers[function] = files->driver;
  const auto add = [&](const std::string& own, const char* common) {
    guest.device_files[address].push_back({own});
    guest.common_files.push_back({common});
  };
  if (files->group_node) add(*files->group_node, "/dev/vfio/vfio");
  for (const std::string& node : files->device_nodes) add(node, "/dev/iommu");
  return absl::OkStatus();
}

absl::Status AddDeviceFiles(const std::string& root, const Allocation& record, Guest& guest) {
  if (guest.slice) {
    const auto& [gpu, plan, access] = *guest.slice;
    return AddVfioFiles(gpu, access.vf.value_or(gpu), VfioFilesOf(root, plan, access), guest);
  }
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) {
      const PciAddress& address = function.address;
      if (const auto* files = function.notes.Find<GpuFiles>()) {
        guest.device_files[address] = files->own;
        std::ranges::copy(files->common, std::back_inserter(guest.common_files));
      } else {
        RETURN_IF_ERROR(AddVfioFiles(address, address,
                                     VfioFilesOf(root, address, function.iommu_group), guest));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Guest> Domains::GuestFor(const Allocation& record, const Parts& parts,
                                        const PassOptions& options) const {
  if (record.IsEnding()) return BeingReleased(record.id);
  if (const std::optional<Condition> mismatch = FindMismatch(record, parts)) {
    return Error(mismatch->type == Condition::Type::kDegraded ? Reason::kAllocationDegraded
                                                              : Reason::kAllocationWaiting,
                 mismatch->message);
  }
  Guest guest{.topology = *parts.topology,
              .allocation_id = record.id,
              .tenant = RequestOf(record).tenant,
              .created_unix_ms = record.created_unix_ms,
              .options = options,
              .libvirt_version = index.libvirt().Version()};
  guest.options.iommufd |= ReadVfioSupport(root).lacks_groups;
  if (const SliceRecord* slice = SliceOf(record)) {
    if (record.phase != Allocation::Phase::kReady) {
      return Error(Reason::kAllocationWaiting, "the slice of allocation ", Quote(record.id),
                   " does not exist yet; run \"gpupartctl wait ", record.id, "\"");
    }
    guest.slice = {record.Gpus().at(0), slice->plan, slice->access};
  } else {
    guest.functions = record.Functions();
  }
  for (const UnitRecord& unit : record.units) {
    if (const auto* pairing = unit.notes.Find<Pairing>())
      guest.nics_of_gpu.emplace(pairing->gpu, unit.functions.at(0).address);
  }
  guest.for_containers = IsForContainers(record);
  if (record.phase == Allocation::Phase::kReady) guest.prepared_unix_ms = PreparedAt(record);
  RETURN_IF_ERROR(AddDeviceFiles(root, record, guest));
  return guest;
}

}  // namespace gpupart
