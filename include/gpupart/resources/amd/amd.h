#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <utility>

#include "gpupart/base/pci_address.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/topology/device.h"

namespace gpupart {

// AMD's GPUs, on amdgpu. All that is asked of them is in sysfs.
class Amd : public GpuVendor {
 public:
  explicit Amd(std::string root) : root_(std::move(root)) {}

  uint16_t vendor_id() const override { return kVendorAmd; }
  std::string driver() const override { return "amdgpu"; }
  absl::StatusOr<GpuReport> Ask(const PciAddress& gpu) override;
  bool IsAssumedLinked(const GpuNote& note, const Device& gpu) const override;
  bool LinksShareReset() const override { return true; }

 private:
  const std::string root_;
};

}  // namespace gpupart
