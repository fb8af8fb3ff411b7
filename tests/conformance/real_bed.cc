#include "conformance/bed.h"
#include "lab/devices.h"
#include "lab/guest_devices.h"
#include "lab/vfio_devices.h"
#include "support/process.h"

namespace gpupart::conformance {
namespace {

constexpr char kIntelGpu[] = "/sys/module/nvidia_ids/parameters/intel_gpu";

absl::Status Modprobe(const std::string& first, const std::string& second) {
  const testing::Finished result = testing::RunProgram({"modprobe", first, second});
  return result.exit_code == 0 ? absl::OkStatus() : Error(Reason::kInternal, result.err);
}

class RealBed final : public Bed {
 public:
  ~RealBed() override {
    kernel_->Write(kIntelGpu, "none").IgnoreError();
    if (moved_mtty_) Modprobe("-r", "mtty").IgnoreError();
  }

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

  absl::StatusOr<PciAddress> MdevGpu() override {
    moved_mtty_ = true;
    RETURN_IF_ERROR(Modprobe("-r", "mtty"));
    RETURN_IF_ERROR(Modprobe("mtty", "parent=" + lab::kGpuBesideDisk.ToString()));
    return lab::kGpuBesideDisk;
  }

  absl::Status MakeSriovGpu() override {
    return kernel_->Write(kIntelGpu, lab::kSriovFunction.ToString());
  }

 private:
  bool moved_mtty_ = false;
  const std::unique_ptr<Kernel> kernel_ = MakeLinuxKernel("");
};

}  // namespace

absl::StatusOr<std::unique_ptr<Bed>> MakeBed() { return std::make_unique<RealBed>(); }

}  // namespace gpupart::conformance
