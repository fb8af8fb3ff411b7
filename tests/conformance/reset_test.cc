#include <cerrno>

#include "conformance/kernel_fixture.h"

namespace gpupart::conformance {
namespace {

class Reset : public KernelFixture {
 protected:
  std::string Methods(const PciAddress& device) { return Read(Path(device, "reset_method")); }
};

TEST_F(Reset, WorksOnAnyDriverOrNoneAndKeepsIt) {
  EXPECT_OK(Set(kGpu, "reset", "1"));
  EXPECT_EQ(Driver(kGpu), "nvidia");
  ASSERT_OK(Unbind(kGpu));
  EXPECT_OK(Set(kGpu, "reset", "1\n"));
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  EXPECT_OK(Set(kGpu, "reset", "1"));
  EXPECT_EQ(Driver(kGpu), "vfio-pci");
}

TEST_F(Reset, TakesOnlyAOne) {
  EXPECT_THAT(Set(kGpu, "reset", "0"), HasErrno(EINVAL));
  EXPECT_THAT(Set(kGpu, "reset", "yes"), HasErrno(EINVAL));
}

TEST_F(Reset, IsNotRefusedUnderARunningVm) {
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  const auto vm = bed().StartVm(kGpu);
  ASSERT_OK(vm);
  EXPECT_OK(Set(kGpu, "reset", "1"));
}

TEST_F(Reset, AFunctionWithNoMethodHasNeitherFile) {
  EXPECT_FALSE(Exists(Path(lab::kAudio, "reset")));
  EXPECT_FALSE(Exists(Path(lab::kAudio, "reset_method")));
  EXPECT_THAT(Set(lab::kAudio, "reset", "1"), HasErrno(ENOENT));
}

TEST_F(Reset, WritingMethodsSelectsThemInOrder) {
  EXPECT_EQ(Methods(kGpu), "flr pm bus");
  ASSERT_OK(Set(kGpu, "reset_method", "bus"));
  EXPECT_EQ(Methods(kGpu), "bus");
  EXPECT_OK(Set(kGpu, "reset", "1"));
  ASSERT_OK(Set(kGpu, "reset_method", "bus flr\n"));
  EXPECT_EQ(Methods(kGpu), "bus flr");
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  EXPECT_EQ(Methods(kGpu), "bus flr");
  ASSERT_OK(Set(kGpu, "reset_method", "default"));
  EXPECT_EQ(Methods(kGpu), "flr pm bus");
}

TEST_F(Reset, ANewlineDisablesEveryMethod) {
  ASSERT_OK(Set(kGpu, "reset_method", "\n"));
  EXPECT_EQ(Methods(kGpu), "");
  EXPECT_THAT(Set(kGpu, "reset", "1"), HasErrno(ENOTTY));
}

TEST_F(Reset, AMethodThatTheFunctionLacksChangesNothing) {
  EXPECT_THAT(Set(kGpu, "reset_method", "hammer"), HasErrno(EINVAL));
  EXPECT_THAT(Set(kGpu, "reset_method", "bus acpi"), HasErrno(EINVAL));
  EXPECT_EQ(Methods(kGpu), "flr pm bus");
}

// Function 0 is enumerated while it is still alone on its bus. This test holds once in a boot.
TEST_F(Reset, ABusResetIsListedButRefusedForAFunctionWithASibling) {
  EXPECT_EQ(Methods(lab::kGpuWithAudio), "flr pm bus");
  EXPECT_THAT(Set(lab::kGpuWithAudio, "reset_method", "bus"), HasErrno(EINVAL));
  EXPECT_THAT(Set(lab::kGpuWithAudio, "reset_method", "flr pm bus"), HasErrno(EINVAL));
  EXPECT_EQ(Methods(lab::kGpuWithAudio), "flr pm bus");
  EXPECT_OK(Set(lab::kGpuWithAudio, "reset", "1"));
  ASSERT_OK(Set(lab::kGpuWithAudio, "reset_method", "default"));
  EXPECT_EQ(Methods(lab::kGpuWithAudio), "flr pm");
}

}  // namespace
}  // namespace gpupart::conformance
