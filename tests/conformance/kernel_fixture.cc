#include "conformance/kernel_fixture.h"

#include <future>

namespace gpupart::conformance {

void KernelFixture::SetUp() {
  auto bed = MakeBed();
  ASSERT_OK(bed);
  bed_ = *std::move(bed);
  ASSERT_OK(kernel().LoadModule("vfio_pci"));
  ASSERT_OK(kernel().LoadModule("vfio_iommu_type1"));
}

void KernelFixture::TearDown() {
  if (!bed_) return;
  const std::pair<PciAddress, std::string> boot_drivers[] = {
      {kGpu, "nvidia"},
      {lab::kGpuWithAudio, "nvidia"},
      {lab::kGpuBesideDisk, "nvidia"},
      {lab::kAudio, "snd_hda_intel"},
      {lab::kFirstGpuPort, "pcieport"},
      {lab::kSriovFunction, "nvme"},
  };
  EXPECT_OK(Set(lab::kSriovFunction, "sriov_numvfs", "0"));
  EXPECT_OK(Set(lab::kSriovFunction, "sriov_drivers_autoprobe", "1"));
  EXPECT_OK(Set(kGpu, "reset_method", "default"));
  for (const auto& [device, driver] : boot_drivers) {
    EXPECT_OK(Driver(device) == driver ? Set(device, "driver_override", "\n")
                                       : Rebind(device, "\n"));
    EXPECT_EQ(Driver(device), driver) << device;
  }
}

std::string KernelFixture::Path(const PciAddress& device, absl::string_view attribute) {
  return absl::StrCat("/sys/bus/pci/devices/", device.ToString(), "/", attribute);
}

bool KernelFixture::Exists(const std::string& path) { return PathExists(kernel().root() + path); }

std::string KernelFixture::Read(const std::string& path) {
  return ReadAttribute(kernel().root() + path).value_or("(unreadable)");
}

std::string KernelFixture::Link(const std::string& path) {
  return LinkName(kernel().root() + path);
}

absl::Status KernelFixture::Set(const PciAddress& device, absl::string_view attribute,
                                const std::string& value) {
  return kernel().Write(Path(device, attribute), value);
}

absl::Status KernelFixture::Bind(const PciAddress& device, const std::string& driver) {
  return kernel().Write("/sys/bus/pci/drivers/" + driver + "/bind", device.ToString());
}

absl::Status KernelFixture::Unbind(const PciAddress& device) {
  return Set(device, "driver/unbind", device.ToString());
}

absl::Status KernelFixture::Probe(const PciAddress& device) {
  return kernel().Write("/sys/bus/pci/drivers_probe", device.ToString());
}

absl::Status KernelFixture::Rebind(const PciAddress& device, const std::string& override_driver) {
  RETURN_IF_ERROR(Set(device, "driver_override", override_driver));
  if (!Driver(device).empty()) RETURN_IF_ERROR(Unbind(device));
  return Probe(device);
}

void KernelFixture::ExpectUnbindToWaitFor(const PciAddress& device, std::vector<UniqueFd> holder,
                                          const std::function<void()>& meanwhile) {
  auto unbind = std::async(std::launch::async, [&] { return Unbind(device); });
  EXPECT_TRUE(testing::Eventually([&] { return Driver(device).empty(); }));
  meanwhile();
  // A slow machine can only make this pass, never fail.
  EXPECT_EQ(unbind.wait_for(std::chrono::milliseconds(300)), std::future_status::timeout);
  holder.clear();
  EXPECT_OK(unbind.get());
  EXPECT_EQ(Driver(device), "");
}

}  // namespace gpupart::conformance
