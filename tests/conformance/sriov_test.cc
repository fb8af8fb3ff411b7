#include <cerrno>
#include <set>

#include "conformance/kernel_fixture.h"

namespace gpupart::conformance {
namespace {

constexpr PciAddress kPf = lab::kSriovFunction;

class Sriov : public KernelFixture {
 protected:
  // The emulated VFs work on their host driver only after set-up through NVMe commands.
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(KernelFixture::SetUp());
    ASSERT_OK(Set(kPf, "sriov_drivers_autoprobe", "0"));
  }

  absl::Status SetVfs(int count) { return Set(kPf, "sriov_numvfs", std::to_string(count)); }
  std::string VfCount() { return Read(Path(kPf, "sriov_numvfs")); }
  absl::StatusOr<PciAddress> Vf(int index) {
    return PciAddress::Parse(Link(Path(kPf, absl::StrCat("virtfn", index))));
  }
};

TEST_F(Sriov, VfsComeInGroupsOfTheirOwnAndGoAgain) {
  EXPECT_EQ(Read(Path(kPf, "sriov_totalvfs")), "4");
  ASSERT_OK(SetVfs(3));
  EXPECT_EQ(VfCount(), "3");
  std::set<int> groups = {Group(kPf)};
  for (int index = 0; index < 3; ++index) {
    const auto vf = Vf(index);
    ASSERT_OK(vf);
    EXPECT_EQ(Link(Path(*vf, "physfn")), kPf.ToString());
    EXPECT_EQ(Driver(*vf), "");
    EXPECT_FALSE(Exists(Path(*vf, "sriov_numvfs")));
    EXPECT_TRUE(groups.insert(Group(*vf)).second);
  }
  EXPECT_FALSE(Vf(3).ok());

  const PciAddress first = *Vf(0);
  ASSERT_OK(SetVfs(0));
  EXPECT_FALSE(Vf(0).ok());
  EXPECT_FALSE(Exists(Path(first, "vendor")));
}

TEST_F(Sriov, TheCountChangesOnlyThroughZero) {
  EXPECT_THAT(SetVfs(5), HasErrno(ERANGE));
  EXPECT_THAT(Set(kPf, "sriov_numvfs", "two"), HasErrno(EINVAL));
  ASSERT_OK(SetVfs(4));
  EXPECT_OK(SetVfs(4));
  EXPECT_THAT(SetVfs(2), HasErrno(EBUSY));
  EXPECT_EQ(VfCount(), "4");
}

TEST_F(Sriov, VfsNeedADriverOnThePhysicalFunction) {
  ASSERT_OK(Unbind(kPf));
  EXPECT_THAT(SetVfs(1), HasErrno(ENOENT));
  ASSERT_OK(Rebind(kPf, "vfio-pci"));
  EXPECT_THAT(SetVfs(1), HasErrno(ENOENT));
}

TEST_F(Sriov, AVfGoesToVfioAndItsNodeGoesWithIt) {
  ASSERT_OK(SetVfs(1));
  const auto vf = Vf(0);
  ASSERT_OK(vf);
  EXPECT_OK(Probe(*vf));
  EXPECT_THAT(Bind(*vf, "nvme"), HasErrno(ENODEV));
  EXPECT_EQ(Driver(*vf), "");
  ASSERT_OK(Rebind(*vf, "vfio-pci"));
  EXPECT_EQ(Driver(*vf), "vfio-pci");
  EXPECT_OK(kernel().OpenVfioGroup(Group(*vf)));
  const std::string node = GroupNode(*vf);
  ASSERT_OK(SetVfs(0));
  EXPECT_FALSE(Exists(node));
}

TEST_F(Sriov, VfioRefusesAPhysicalFunctionThatHasVfs) {
  ASSERT_OK(SetVfs(1));
  ASSERT_OK(Set(kPf, "driver_override", "vfio-pci"));
  ASSERT_OK(Unbind(kPf));
  ASSERT_EQ(VfCount(), "1");
  EXPECT_THAT(Bind(kPf, "vfio-pci"), HasErrno(EBUSY));
  EXPECT_OK(Rebind(kPf, "\n"));
}

}  // namespace
}  // namespace gpupart::conformance
