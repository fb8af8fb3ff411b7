#include "conformance/bed.h"
#include "lab/guest_devices.h"
#include "lab/vfio_devices.h"

namespace gpupart::conformance {
namespace {

class RealBed final : public Bed {
 public:
  Kernel& kernel() override { return *kernel_; }

  absl::StatusOr<std::vector<UniqueFd>> StartVm(const PciAddress& gpu) override {
    return lab::OpenVfioDevices({gpu});
  }

  absl::StatusOr<UniqueFd> OpenOnHost(const PciAddress& gpu) override {
    return lab::OpenOnHost(gpu);
  }

  absl::StatusOr<std::string> MdevType() override {
    RETURN_IF_ERROR(kernel_->LoadModule("mtty"));
    return "/sys/class/mdev_bus/mtty/mdev_supported_types/mtty-1";
  }

 private:
  const std::unique_ptr<Kernel> kernel_ = MakeLinuxKernel("");
};

}  // namespace

absl::StatusOr<std::unique_ptr<Bed>> MakeBed() { return std::make_unique<RealBed>(); }

}  // namespace gpupart::conformance
