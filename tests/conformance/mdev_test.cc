#include <cerrno>

#include "conformance/kernel_fixture.h"

namespace gpupart::conformance {
namespace {

class Mdev : public KernelFixture {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(KernelFixture::SetUp());
    const auto type = bed().MdevType();
    ASSERT_OK(type);
    type_ = *type;
  }

  void TearDown() override {
    for (int number = 0; number < created_; ++number) {
      if (Exists(Device(number))) {
        EXPECT_OK(Remove(number));
      }
    }
    KernelFixture::TearDown();
  }

  static std::string Uuid(int number) {
    return absl::StrCat("83b8f4f2-509f-382f-3c1e-", absl::Hex(number, absl::kZeroPad12));
  }
  static std::string Device(int number) { return "/sys/bus/mdev/devices/" + Uuid(number); }

  int Available() { return std::stoi(Read(type_ + "/available_instances")); }
  absl::Status Create(int number) {
    created_ = std::max(created_, number + 1);
    return kernel().Write(type_ + "/create", Uuid(number));
  }
  absl::Status Remove(int number) { return kernel().Write(Device(number) + "/remove", "1"); }

  std::string type_;
  int created_ = 0;
};

TEST_F(Mdev, AnInstanceIsAVfioDeviceInAGroupOfItsOwn) {
  EXPECT_EQ(Read(type_ + "/device_api"), "vfio-pci");
  const int available = Available();
  ASSERT_OK(Create(0));
  EXPECT_EQ(Available(), available - 1);
  EXPECT_EQ(Link(Device(0) + "/mdev_type"), type_.substr(type_.rfind('/') + 1));
  EXPECT_TRUE(Exists(type_ + "/devices/" + Uuid(0)));

  ASSERT_NE(Link(Device(0) + "/iommu_group"), "");
  const int group = std::stoi(Link(Device(0) + "/iommu_group"));
  {
    const auto fd = kernel().OpenVfioGroup(group);
    ASSERT_OK(fd);
    EXPECT_EQ(kernel().IsGroupViable(group, fd->get()), absl::StatusOr<bool>(true));
  }

  ASSERT_OK(Remove(0));
  EXPECT_EQ(Available(), available);
  EXPECT_FALSE(Exists(Device(0)));
  EXPECT_THAT(kernel().OpenVfioGroup(group), HasErrno(ENOENT));
  EXPECT_THAT(Remove(0), HasErrno(ENOENT));
}

TEST_F(Mdev, AUuidMustBeWellFormedAndNew) {
  EXPECT_THAT(kernel().Write(type_ + "/create", "not-a-uuid"), HasErrno(EINVAL));
  ASSERT_OK(Create(0));
  EXPECT_THAT(Create(0), HasErrno(EEXIST));
}

TEST_F(Mdev, InstancesRunOut) {
  const int available = Available();
  for (int number = 0; number < available; ++number) ASSERT_OK(Create(number));
  EXPECT_EQ(Available(), 0);
  EXPECT_THAT(Create(available), HasErrno(ENOSPC));
  EXPECT_FALSE(Exists(Device(available)));
}

}  // namespace
}  // namespace gpupart::conformance
