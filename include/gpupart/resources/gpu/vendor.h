#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/topology/device.h"
#include "resources/gpu/gpu.pb.h"

namespace gpupart {

// How the host's driver had a GPU set up before it was taken. It is a note on the function.
struct GpuSettings {
  bool persistence_mode = false;
  // True until it has been turned off, after which it is not turned on again.
  bool mig_mode = false;
  GPUPART_FIELDS(persistence_mode, mig_mode)
  using Message = wire::GpuSettings;
};

// The fact that says how many of a GPU's NVLinks are active.
inline constexpr char kNvlinksFact[] = "nvlinks";

// What a GPU's host driver says about it. Whatever it does not say is empty or false.
struct GpuReport {
  std::string uuid;
  std::optional<uint32_t> module_id;
  // Whatever is at the other end of an NVLink; absent if that could not be read.
  std::optional<std::set<PciAddress>> nvlink_peers;
  // The id of its XGMI hive.
  std::string hive;
  std::string vbios_version;
  std::string gsp_version;
  GpuSettings settings;
  // Of bad rows of its memory.
  bool row_remap_pending = false;
  bool row_remap_failed = false;
  // What outlasts a reset, by the names in docs/hand-over.md.
  Facts facts;
  GPUPART_FIELDS(uuid, module_id, nvlink_peers, hive, vbios_version, gsp_version, settings,
                 row_remap_pending, row_remap_failed, facts)
};

// The note on a function: the facts that its driver gave at the inspection, or after its return.
struct InspectedFacts {
  Facts facts;
  GPUPART_FIELDS(facts)
  using Message = wire::InspectedFacts;
};

// What a GPU's own registers say after a reset.
struct RegisterReading {
  // Why it is not certain that its memory has been cleared; empty if it is.
  std::string doubt;
  Facts modes;
  GPUPART_FIELDS(doubt, modes)
};

using GpuReports = std::map<PciAddress, absl::StatusOr<GpuReport>>;

// What has been learnt about one GPU and must outlast its time on vfio-pci.
struct GpuNote {
  enum class Source { kNone, kEarlierBoot, kNvml, kFabricManager };

  PciAddress address;
  PartIdentity part;
  std::optional<uint32_t> module_id;
  Source module_source = Source::kNone;
  // Its driver has reported on it in this boot.
  bool confirmed = false;
  // The GPUs at the other end of its direct NVLinks; absent if they were never read.
  std::optional<std::set<PciAddress>> nvlink_peers;
  // The id of its XGMI hive; empty if none is known.
  std::string hive;
  // As the host last had it in this boot, for when the driver cannot say.
  bool persistence_mode = false;
  GPUPART_FIELDS(address, part, module_id, module_source, confirmed, nvlink_peers, hive,
                 persistence_mode)

  friend bool operator==(const GpuNote&, const GpuNote&) = default;
};

struct GpuNotes {
  std::string boot_id;
  std::vector<GpuNote> gpus;
  GPUPART_FIELDS(boot_id, gpus)
  using Message = wire::GpuNotes;

  friend bool operator==(const GpuNotes&, const GpuNotes&) = default;
};

// What a driver needs before one of its devices may be unbound.
struct UnbindTerms {
  // As in Job.
  std::function<absl::StatusOr<UniqueFd>()> take_turn;
  // How long to wait for a process that has the device open to let go.
  Milliseconds holder_patience{0};
};

// All that differs between the makers of GPUs, for whole GPUs. Thread-safe.
class GpuVendor {
 public:
  virtual ~GpuVendor() = default;

  virtual uint16_t vendor_id() const = 0;
  // Its host driver, which alone can report on a GPU.
  virtual std::string driver() const = 0;

  // Errors: kUnsupported if the maker's tools are not installed, kHardwareFailed or kHardwareHung
  // if the GPU is at fault, and kDriverUnavailable otherwise.
  virtual absl::StatusOr<GpuReport> Ask(const PciAddress& gpu) = 0;
  // The same, where asking about several at once is cheaper. It may leave any of them out.
  virtual GpuReports AskTogether(const std::vector<PciAddress>& /*gpus*/) { return {}; }

  // Has one of a report's facts become `value` at the next reset.
  virtual absl::Status SetAtNextReset(const PciAddress& gpu, const std::string& fact,
                                      const std::string& /*value*/) {
    return Error(Reason::kUnsupported, "cannot set ", fact, " of ", gpu.ToString());
  }
  // For a GPU on VFIO whose group is in `hold`. It only reads, but the kernel resets the GPU before
  // and after. kUnsupported for a model whose registers are not known.
  virtual absl::StatusOr<RegisterReading> ReadRegisters(const Device& /*gpu*/,
                                                        const Hold& /*hold*/) {
    return Error(Reason::kUnsupported, "no register is known that would show it on this model");
  }

  // Whether a GPU whose note shows no links must still be taken to have them, to all of its model.
  virtual bool IsAssumedLinked(const GpuNote& note, const Device& gpu) const = 0;
  // Whether the reset of a GPU reaches those that are linked to it.
  virtual bool LinksShareReset() const = 0;
  // Nothing unless `driver` is one of the maker's, and has such terms.
  virtual std::optional<UnbindTerms> TermsToUnbind(const std::string& /*driver*/) const {
    return std::nullopt;
  }
  // The preflight's rows on its tools. `reports` has each of the GPUs that are on its driver.
  virtual std::vector<HostCheck> TryTools(const GpuReports& /*reports*/) { return {}; }
};

// Null if the GPU is of no such maker.
inline GpuVendor* VendorOf(const std::vector<GpuVendor*>& vendors, const Device& gpu) {
  const auto found = std::ranges::find(vendors, gpu.vendor_id, &GpuVendor::vendor_id);
  return found == vendors.end() ? nullptr : *found;
}

}  // namespace gpupart
