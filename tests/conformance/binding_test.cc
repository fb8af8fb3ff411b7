#include <cerrno>
#include <future>

#include "conformance/kernel_fixture.h"

namespace gpupart::conformance {
namespace {

using Binding = KernelFixture;

TEST_F(Binding, UnbindAndBindChangeBothLinks) {
  const std::string entry = "/sys/bus/pci/drivers/nvidia/" + kGpu.ToString();
  ASSERT_OK(Unbind(kGpu));
  EXPECT_EQ(Driver(kGpu), "");
  EXPECT_FALSE(Exists(entry));
  ASSERT_OK(Bind(kGpu, "nvidia"));
  EXPECT_EQ(Driver(kGpu), "nvidia");
  EXPECT_TRUE(Exists(entry));
}

TEST_F(Binding, UnbindNeedsTheDriverThatHasTheDevice) {
  EXPECT_THAT(kernel().Write("/sys/bus/pci/drivers/vfio-pci/unbind", kGpu.ToString()),
              HasErrno(ENODEV));
  EXPECT_EQ(Driver(kGpu), "nvidia");
  ASSERT_OK(Unbind(kGpu));
  EXPECT_THAT(Unbind(kGpu), HasErrno(ENOENT));
}

TEST_F(Binding, AnUnknownDeviceOrDriverIsRefused) {
  constexpr PciAddress kAbsent{0, 0xee};
  EXPECT_THAT(Bind(kAbsent, "nvidia"), HasErrno(ENODEV));
  EXPECT_THAT(Probe(kAbsent), HasErrno(ENODEV));
  EXPECT_THAT(Set(kAbsent, "driver_override", "vfio-pci"), HasErrno(ENOENT));
  EXPECT_THAT(Bind(kGpu, "absent"), HasErrno(ENOENT));
  EXPECT_THAT(kernel().LoadModule("absent"), HasErrno(ENOENT));
}

TEST_F(Binding, AnAddressMayEndInANewlineButMustBeSpelledInFull) {
  EXPECT_THAT(Set(kGpu, "driver/unbind", kGpu.ToString().substr(5)), HasErrno(ENODEV));
  EXPECT_OK(Set(kGpu, "driver/unbind", kGpu.ToString() + "\n"));
  EXPECT_EQ(Driver(kGpu), "");
}

TEST_F(Binding, ABoundDeviceIsBusy) {
  EXPECT_THAT(Bind(kGpu, "nvidia"), HasErrno(EBUSY));
  ASSERT_OK(Set(kGpu, "driver_override", "vfio-pci"));
  EXPECT_THAT(Bind(kGpu, "vfio-pci"), HasErrno(EBUSY));
  EXPECT_OK(Probe(kGpu));
  EXPECT_EQ(Driver(kGpu), "nvidia");
}

TEST_F(Binding, ANewlineClearsTheOverrideAndAnEmptyWriteDoesNot) {
  const std::string path = Path(kGpu, "driver_override");
  EXPECT_EQ(Read(path), "(null)");
  ASSERT_OK(kernel().Write(path, "vfio-pci\n"));
  EXPECT_EQ(Read(path), "vfio-pci");
  ASSERT_OK(kernel().Write(path, ""));
  EXPECT_EQ(Read(path), "vfio-pci");
  ASSERT_OK(kernel().Write(path, "\n"));
  EXPECT_EQ(Read(path), "(null)");
}

TEST_F(Binding, OnlyTheOverrideDecidesWhichDriverMayBind) {
  ASSERT_OK(Unbind(kGpu));
  EXPECT_THAT(Bind(kGpu, "vfio-pci"), HasErrno(ENODEV));
  EXPECT_THAT(Bind(kGpu, "nvme"), HasErrno(ENODEV));
  ASSERT_OK(Set(kGpu, "driver_override", "vfio-pci"));
  EXPECT_THAT(Bind(kGpu, "nvidia"), HasErrno(ENODEV));
  EXPECT_OK(Bind(kGpu, "vfio-pci"));
  EXPECT_EQ(Driver(kGpu), "vfio-pci");
}

TEST_F(Binding, ProbeFollowsTheOverrideWhichOutlastsAnUnbind) {
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  ASSERT_OK(Unbind(kGpu));
  ASSERT_OK(Probe(kGpu));
  EXPECT_EQ(Driver(kGpu), "vfio-pci");
  ASSERT_OK(Rebind(kGpu, "\n"));
  EXPECT_EQ(Driver(kGpu), "nvidia");
}

TEST_F(Binding, ProbeSucceedsWhenNoDriverTakesTheDevice) {
  EXPECT_OK(Rebind(kGpu, "absent"));
  EXPECT_EQ(Driver(kGpu), "");
}

TEST_F(Binding, VfioRefusesABridge) {
  EXPECT_OK(Rebind(lab::kFirstGpuPort, "vfio-pci"));
  EXPECT_EQ(Driver(lab::kFirstGpuPort), "");
  EXPECT_THAT(Bind(lab::kFirstGpuPort, "vfio-pci"), HasErrno(EINVAL));
}

TEST_F(Binding, UnbindFromTheHostDriverWaitsForItsUser) {
  auto user = bed().OpenOnHost(kGpu);
  ASSERT_OK(user);
  std::vector<UniqueFd> holder;
  holder.push_back(*std::move(user));
  ExpectUnbindToWaitFor(kGpu, std::move(holder), [&] {
    EXPECT_EQ(Read(Path(kGpu, "reset_method")), "flr pm bus");
    EXPECT_OK(Rebind(lab::kGpuWithAudio, "vfio-pci"));
  });
}

TEST_F(Binding, UnbindFromVfioWaitsForTheVm) {
  ASSERT_OK(Rebind(kGpu, "vfio-pci"));
  auto vm = bed().StartVm(kGpu);
  ASSERT_OK(vm);
  ExpectUnbindToWaitFor(kGpu, *std::move(vm),
                        [&] { EXPECT_THAT(kernel().OpenVfioGroup(Group(kGpu)), HasErrno(EBUSY)); });
  EXPECT_FALSE(Exists(GroupNode(kGpu)));
}

TEST_F(Binding, WritesThatNeedTheDeviceQueueBehindAWaitingUnbind) {
  auto user = bed().OpenOnHost(kGpu);
  ASSERT_OK(user);
  std::vector<UniqueFd> holder;
  holder.push_back(*std::move(user));
  std::future<absl::Status> reset;
  std::future<absl::Status> set_override;
  ExpectUnbindToWaitFor(kGpu, std::move(holder), [&] {
    reset = std::async(std::launch::async, [&] { return Set(kGpu, "reset", "1"); });
    set_override =
        std::async(std::launch::async, [&] { return Set(kGpu, "driver_override", "vfio-pci"); });
    EXPECT_EQ(reset.wait_for(std::chrono::milliseconds(300)), std::future_status::timeout);
    EXPECT_EQ(set_override.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  });
  EXPECT_OK(reset.get());
  EXPECT_OK(set_override.get());
}

}  // namespace
}  // namespace gpupart::conformance
