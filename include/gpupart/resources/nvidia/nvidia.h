#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/resources/nvidia/nvml.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/topology/device.h"

namespace gpupart {

struct NvidiaOptions {
  // The file name or path of NVML; empty turns it off.
  std::string library;
  // The file of the DriverGate.
  std::string gate;
  Milliseconds limit = std::chrono::seconds(60);
};

// NVIDIA's GPUs, on the nvidia driver. It asks NVML about them, in helpers, and has the step
// "persistence_off", which makes nvidia-persistenced let go of a GPU.
class Nvidia : public GpuVendor, public Resource {
 public:
  Nvidia(Helpers& helpers, const PciBus& bus, NvidiaOptions options)
      : helpers_(helpers), bus_(bus), options_(std::move(options)) {}

  std::vector<std::unique_ptr<Step>> MakeSteps() override;

  uint16_t vendor_id() const override { return kVendorNvidia; }
  std::string driver() const override { return "nvidia"; }
  absl::StatusOr<GpuReport> Ask(const PciAddress& gpu) override;
  GpuReports AskTogether(const std::vector<PciAddress>& gpus) override;
  absl::Status SetAtNextReset(const PciAddress& gpu, const std::string& fact,
                              const std::string& value) override;
  absl::StatusOr<RegisterReading> ReadRegisters(const Device& gpu, const Hold& hold) override;
  bool IsAssumedLinked(const GpuNote& note, const Device& gpu) const override;
  bool LinksShareReset() const override { return false; }
  std::optional<UnbindTerms> TermsToUnbind(const std::string& driver) const override;
  std::vector<HostCheck> TryTools(const GpuReports& reports) override;

  // Of those of the unit's GPUs that had it on, and are on the driver.
  absl::Status SetPersistence(const UnitRecord& unit, bool enabled);

  // For a reading of several GPUs, which gives up early if one of them hangs once NVML has started.
  Job HostWideJob(std::string what) const;
  // For the call of `job`, to change a GPU or only to read.
  NvmlAccess AccessFor(const Job& job) const;
  NvmlAccess ReadingAccessFor(const Job& job) const;

 private:
  Job GpuJob(absl::string_view doing, const PciAddress& gpu) const;
  absl::StatusOr<GpuReports> Query(const Job& job, const std::vector<PciAddress>& gpus);

  Helpers& helpers_;
  const PciBus& bus_;
  const NvidiaOptions options_;
};

// How long a GPU may keep an NVML session from ending before other GPUs go first. Its calls take
// milliseconds; it is the start of the session that can be slow.
inline Milliseconds GiveWayAfter(Milliseconds nvml_limit) {
  return std::max(nvml_limit / 30, Milliseconds(250));
}

}  // namespace gpupart
