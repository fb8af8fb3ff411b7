#include <linux/pci_regs.h>

#include <algorithm>

#include "conformance/kernel_fixture.h"
#include "gpupart/resources/acs/acs_registers.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/slice/shared_gpu.h"

namespace gpupart::conformance {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// The backend's own functions, with no NVML.
class Slices : public KernelFixture {
 protected:
  void Use(const PciAddress& gpu) {
    gpu_.address = gpu;
    host_ = Inspect().setup;
  }
  GpuSharing Inspect() { return InspectGpuSharing(kernel(), gpu_).value(); }
  std::optional<SliceAccess> Find(const Slice& slice) {
    return FindGpuSlice(kernel(), gpu_, slice).value();
  }

  absl::Status Apply(const Slice& slice) {
    for (const SliceStep step : StepsFor(slice))
      RETURN_IF_ERROR(KindOf(step).apply(kernel(), gpu_, slice, host_));
    return absl::OkStatus();
  }

  // With the group held, as the daemon does it.
  absl::Status Undo(const Slice& slice) {
    UniqueFd hold;
    if (const auto access = Find(slice)) {
      ASSIGN_OR_RETURN(hold, kernel().OpenVfioGroup(access->iommu_group.value_or(-1)));
    }
    std::vector<SliceStep> steps = StepsFor(slice);
    std::ranges::reverse(steps);
    for (const SliceStep step : steps)
      RETURN_IF_ERROR(KindOf(step).undo(kernel(), gpu_, slice, host_));
    return absl::OkStatus();
  }

  void ExpectLifeCycle(const Slice& first, const Slice& second) {
    ASSERT_OK(Undo(first));
    for (const Slice* slice : {&first, &second, &first}) ASSERT_OK(Apply(*slice));
    const SliceAccess access = Find(first).value();
    const SliceAccess other = Find(second).value();
    EXPECT_NE(access.iommu_group, other.iommu_group);
    EXPECT_EQ(access.mediated, !first.vf_index);
    EXPECT_TRUE(SliceIsPresent(kernel().root(), gpu_.address, first, access));

    EXPECT_THAT(FindSliceHolders(kernel(), gpu_, first).value(), IsEmpty());
    {
      const auto vm = kernel().OpenVfioGroup(access.iommu_group.value());
      ASSERT_OK(vm);
      EXPECT_THAT(FindSliceHolders(kernel(), gpu_, first).value(),
                  ElementsAre(::testing::Field(&Holder::pid, getpid())));
      EXPECT_THAT(FindSliceHolders(kernel(), gpu_, second).value(), IsEmpty());
    }

    ASSERT_OK(Undo(first));
    EXPECT_FALSE(Find(first));
    EXPECT_FALSE(SliceIsPresent(kernel().root(), gpu_.address, first, access));
    EXPECT_TRUE(SliceIsPresent(kernel().root(), gpu_.address, second, other));
    ASSERT_OK(Undo(second));
    const GpuSharing after = Inspect();
    EXPECT_THAT(after.mdev_uuids, IsEmpty());
    EXPECT_EQ(after.setup.enabled_vfs, 0);
    EXPECT_TRUE(after.setup.vf_autoprobe);
  }

  SharedGpu gpu_;
  GpuSetup host_;
};

TEST_F(Slices, MediatedDevicesComeAndGo) {
  const auto gpu = bed().MdevGpu();
  ASSERT_OK(gpu);
  Use(*gpu);
  const VgpuType type = Inspect().catalog.vgpu_types.at(0);
  EXPECT_GE(type.max_instances, 2);
  const auto vgpu = [&](const char* uuid) {
    return Slice{.kind = Slice::Kind::kTimeSlicedVgpu, .vgpu_type_id = type.id, .mdev_uuid = uuid};
  };
  ExpectLifeCycle(vgpu("83b8f4f2-509f-482f-8c1e-000000000001"),
                  vgpu("83b8f4f2-509f-482f-8c1e-000000000002"));
}

TEST_F(Slices, PlainVfsComeAndGo) {
  Use(lab::kSriovFunction);
  EXPECT_EQ(Inspect().catalog.plain_vfs, 0);
  ASSERT_OK(bed().MakeSriovGpu());
  EXPECT_EQ(Inspect().catalog.plain_vfs, 4);
  const auto vf = [](uint32_t index) {
    return Slice{.kind = Slice::Kind::kVirtualFunction, .vf_index = index, .vf_count = 4};
  };
  ExpectLifeCycle(vf(0), vf(3));
}

TEST_F(Slices, DirectTranslationChangesOneBitOfARootPort) {
  for (const PciAddress& port : ListPciAddresses(kernel().root())) {
    const std::optional<Acs> before = ReadPortAcs(kernel(), port).value();
    if (!before || (before->capability & PCI_ACS_DT) == 0) continue;
    ASSERT_OK(SetPortDirectTranslation(kernel(), port, true));
    EXPECT_EQ(ReadPortAcs(kernel(), port).value().value().control, before->control | PCI_ACS_DT);
    ASSERT_OK(SetPortDirectTranslation(kernel(), port, false));
    EXPECT_EQ(ReadPortAcs(kernel(), port).value().value().control, before->control);
    return;
  }
  FAIL() << "no port has DirectTrans";
}

}  // namespace
}  // namespace gpupart::conformance
