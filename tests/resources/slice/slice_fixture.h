#pragma once

#include "gpupart/resources/slice/slice_driver.h"
#include "sim/machine_fixture.h"

namespace gpupart::sim {

inline constexpr PciAddress kGpu{0, 0x10};

// One GPU at kGpu, with these ids and further keys.
std::string OneGpu(const std::string& ids, const std::string& keys = "");
inline constexpr char kA100[] = "10de:20b2";
inline constexpr char kH100[] = "10de:2330";
inline constexpr char kL40s[] = "10de:26b9";

// SliceDriver with its helpers. No test may leave a violation.
class SliceFixture : public MachineFixture {
 protected:
  void TearDown() override;

  // May be called again, for a new machine.
  void Start(const std::string& description, const PciAddress& gpu = kGpu);
  GpuSharing Inspect() { return driver_->InspectSharing(gpu_).value(); }

  Slice Mig(const std::string& profile, uint32_t start);
  // `type` is the end of its name. `number` picks its VF and its UUID.
  Slice Vgpu(const std::string& type, uint32_t number, uint32_t mig_start = 0);
  static Slice Vf(uint32_t index);

  absl::Status Apply(const Slice& slice);
  absl::Status Undo(const Slice& slice);
  SliceAccess Access(const Slice& slice) { return driver_->FindSlice(gpu_, slice).value().value(); }
  std::vector<UniqueFd> StartVm(const Slice& slice, const std::string& tenant = "alice");
  std::vector<std::string> Differences();

  PciAddress gpu_;
  GpuSharing at_start_;
  std::unique_ptr<Helpers> helpers_;
  std::optional<PciBus> bus_;
  std::optional<Nvidia> nvidia_;
  std::optional<SliceDriver> driver_;

 private:
  int machines_ = 0;
};

}  // namespace gpupart::sim
