#include "resources/slice/slice_fixture.h"

#include <algorithm>

namespace gpupart::sim {

std::string OneGpu(const std::string& ids, const std::string& keys) {
  return absl::StrCat(kGpu.ToString(), " 0302 ", ids, " driver=nvidia persistence=on ", keys, "\n");
}

void SliceFixture::TearDown() {
  if (machine_) EXPECT_THAT(machine_->Violations(), IsEmpty());
}

void SliceFixture::Start(const std::string& description, const PciAddress& gpu) {
  using gpupart::testing::BuildPath;
  TearDown();
  machine_ = std::make_unique<Machine>(
      Machine::Create(temp_ / absl::StrCat("sim", ++machines_), description).value());
  kernel_ = machine_->MakeKernel();
  setenv(kMachineVariable, machine_->dir().c_str(), 1);
  helpers_ =
      Helpers::Start({BuildPath("lib/gpupart/gpupart-helper"), {"--simulated", machine_->dir()}},
                     temp_ / "locks", std::chrono::seconds(90))
          .value();
  bus_.emplace(kernel_->root(), *helpers_, HostPolicy(), Milliseconds(10));
  nvidia_.emplace(
      *helpers_, *bus_,
      NvidiaOptions{BuildPath("lib/gpupart/sim/libnvidia-ml.so.1"), temp_ / "locks/nvidia-driver"});
  driver_.emplace(*kernel_, *helpers_, *nvidia_, "/usr/lib/nvidia/sriov-manage");
  gpu_ = gpu;
  at_start_ = Inspect();
}

Slice SliceFixture::Mig(const std::string& profile, uint32_t start) {
  for (const MigProfile& each : at_start_.catalog.mig_profiles) {
    if (each.names[0] == profile)
      return {.type = profile, .mig = MigSpot{each.id, start, each.spots[0].size}};
  }
  ADD_FAILURE() << "no profile " << profile;
  return {};
}

Slice SliceFixture::Vgpu(const std::string& type, uint32_t number, uint32_t mig_start) {
  const SliceCatalog& catalog = at_start_.catalog;
  for (const VgpuType& each : catalog.vgpu_types) {
    if (!each.name.ends_with(type)) continue;
    Slice slice{
        .kind = Slice::Kind::kTimeSlicedVgpu,
        .type = each.name,
        .vgpu_type_id = each.id,
        .mdev_uuid = absl::StrCat("83b8f4f2-509f-482f-8c1e-", absl::Hex(number, absl::kZeroPad12))};
    if (catalog.vgpu_vfs > 0) slice.vf_index = number;
    if (each.mig_profile_id) {
      const MigProfile& profile =
          *std::ranges::find(catalog.mig_profiles, *each.mig_profile_id, &MigProfile::id);
      slice.kind = Slice::Kind::kMigBackedVgpu;
      slice.mig = Mig(profile.names[0], mig_start).mig;
    }
    return slice;
  }
  ADD_FAILURE() << "no type " << type;
  return {};
}

Slice SliceFixture::Vf(uint32_t index) {
  return {.kind = Slice::Kind::kVirtualFunction, .vf_index = index, .vf_count = 2};
}

absl::Status SliceFixture::Apply(const Slice& slice) {
  for (const SliceStep step : StepsFor(slice))
    RETURN_IF_ERROR(driver_->ApplySliceStep(gpu_, slice, at_start_.setup, step));
  return absl::OkStatus();
}

absl::Status SliceFixture::Undo(const Slice& slice) {
  ASSIGN_OR_RETURN(const Hold hold, driver_->HoldSlice(gpu_, slice));
  std::vector<SliceStep> steps = StepsFor(slice);
  std::ranges::reverse(steps);
  for (const SliceStep step : steps)
    RETURN_IF_ERROR(driver_->UndoSliceStep(gpu_, slice, at_start_.setup, step, hold));
  return absl::OkStatus();
}

std::vector<UniqueFd> SliceFixture::StartVm(const Slice& slice, const std::string& tenant) {
  return machine_->StartVmOnGroup(tenant, Access(slice).iommu_group.value_or(-1)).value();
}

std::vector<std::string> SliceFixture::Differences() {
  std::vector<std::string> lines;
  for (const Machine::Difference& each : machine_->DifferencesFromBoot())
    lines.push_back(each.what);
  return lines;
}

}  // namespace gpupart::sim
