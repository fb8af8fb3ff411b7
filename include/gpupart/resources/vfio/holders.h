#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/vfio/holder_search.h"

namespace gpupart {

struct HolderObservation {
  // Of the functions of every unit that no helper was acting on.
  Observed<HolderMap> found;
  // Of the latest search. If that failed, `found` is older.
  absl::Status search;
};

// Finds the processes that have devices open, other than the daemon and its helpers. Thread-safe.
class Holders {
 public:
  Holders(Helpers& helpers, const PciBus& bus) : helpers_(helpers), bus_(bus) {}

  absl::StatusOr<HolderMap> Find(const std::vector<PciAddress>& functions);
  // Searches for the holders of every unit.
  void Observe();
  std::shared_ptr<const HolderObservation> Latest() const { return latest_.Get(); }

 private:
  Helpers& helpers_;
  const PciBus& bus_;
  Published<HolderObservation> latest_;
};

// Opens a VFIO group, which only one process can. kDeviceHeld names `subject`, and whoever
// `find_holders` says has it.
absl::StatusOr<UniqueFd> OpenGroup(Kernel& kernel, int group, const std::string& subject,
                                   const std::function<std::vector<Holder>()>& find_holders);

}  // namespace gpupart
