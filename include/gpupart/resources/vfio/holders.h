#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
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
  // What Holders::ObserveIfChanged goes by. Absent if the search may have missed something.
  std::optional<std::string> stamp;
};

// Finds the processes that have devices open, other than the daemon and its helpers. Thread-safe.
class Holders {
 public:
  // `count_own_changes` grows whenever the daemon may have opened or closed a device itself.
  Holders(Kernel& kernel, Helpers& helpers, const PciBus& bus,
          std::function<uint64_t()> count_own_changes)
      : kernel_(kernel),
        helpers_(helpers),
        bus_(bus),
        count_own_changes_(std::move(count_own_changes)) {}

  absl::StatusOr<HolderMap> Find(const std::vector<PciAddress>& functions);
  // Searches for the holders of every unit.
  void Observe();
  // The same, unless as many device files are open as at the last search, and the processes that it
  // found still run. Then only one that closed a file while another opened one goes unseen.
  void ObserveIfChanged();
  std::shared_ptr<const HolderObservation> Latest() const { return latest_.Get(); }

 private:
  std::optional<std::string> Stamp() const;

  Kernel& kernel_;
  Helpers& helpers_;
  const PciBus& bus_;
  const std::function<uint64_t()> count_own_changes_;
  Published<HolderObservation> latest_;
};

// The job for a helper that searches the processes. It waits for no device.
Job HolderSearch(const Helpers& helpers, const std::string& subject);

// Opens a VFIO group, which only one process can. kDeviceHeld names `subject`, and whoever
// `find_holders` says has it.
absl::StatusOr<UniqueFd> OpenGroup(Kernel& kernel, int group, const std::string& subject,
                                   const std::function<std::vector<Holder>()>& find_holders);

}  // namespace gpupart
