#pragma once

#include <functional>
#include <memory>
#include <string>

#include "conformance/bed.h"
#include "gpupart/base/files.h"
#include "lab/devices.h"
#include "support/process.h"
#include "support/status_matchers.h"

namespace gpupart::conformance {

inline constexpr PciAddress kGpu = lab::kGpus[0];

MATCHER_P(HasErrno, number, "") {
  *result_listener << testing::StatusOf(arg);
  return ErrnoOf(testing::StatusOf(arg)) == number;
}

// Starts with VFIO loaded and every device as it booted, and puts the devices back afterwards.
// Paths are without the root.
class KernelFixture : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  Bed& bed() { return *bed_; }
  Kernel& kernel() { return bed_->kernel(); }

  static std::string Path(const PciAddress& device, absl::string_view attribute);
  bool Exists(const std::string& path);
  // "(unreadable)" if it is.
  std::string Read(const std::string& path);
  // The last component of a link's target; empty if there is no such link.
  std::string Link(const std::string& path);

  std::string Driver(const PciAddress& device) { return Link(Path(device, "driver")); }
  int Group(const PciAddress& device) { return std::stoi(Link(Path(device, "iommu_group"))); }
  std::string GroupNode(const PciAddress& device) {
    return absl::StrCat("/dev/vfio/", Group(device));
  }

  absl::Status Set(const PciAddress& device, absl::string_view attribute, const std::string& value);
  absl::Status Bind(const PciAddress& device, const std::string& driver);
  absl::Status Unbind(const PciAddress& device);
  absl::Status Probe(const PciAddress& device);
  // Sets the override ("\n" for none), unbinds and probes.
  absl::Status Rebind(const PciAddress& device, const std::string& override_driver);

  // Expects an unbind to remove the driver link, and then to wait until `holder` is closed.
  void ExpectUnbindToWaitFor(const PciAddress& device, std::vector<UniqueFd> holder,
                             const std::function<void()>& meanwhile);

 private:
  std::unique_ptr<Bed> bed_;
};

}  // namespace gpupart::conformance
