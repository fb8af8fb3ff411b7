#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <optional>
#include <string>
#include <vector>

#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/guest/guest.h"
#include "gpupart/host/domain_index.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/store/store.h"

namespace gpupart {

enum class IfNamed { kRefuse, kDetach };

struct Attached {
  Allocation allocation;
  // The domain is running and has the devices.
  bool hot_plugged = false;
};

struct Detached {
  Allocation allocation;
  // The names of the domains that were changed.
  std::vector<std::string> domains;
};

// Gives allocations to libvirt domains and takes them back. Each call is safe to repeat, and after
// kLibvirtUnavailable or a crash a repeat finishes the work. Thread-safe.
struct Domains {
  // `domain` is a name or a UUID. If libvirt refuses any part, the rest is taken back.
  absl::StatusOr<Attached> Attach(const std::string& id, const std::string& domain,
                                  bool release_on_undefine, const PassOptions& options,
                                  const std::string& caller);
  // A running domain is asked to give the devices up, if they are on ports that allow it.
  absl::StatusOr<Detached> Detach(const std::string& id, const std::string& caller);

  // Succeeds if the domain may start now, with the id of its allocation if it has one. It never
  // waits and never calls libvirt, which is locked while its hook runs. kAllocationWaiting means
  // "not yet".
  absl::StatusOr<std::string> CheckStart(absl::string_view domain_xml) const;

  // Succeeds once no domain could start on the allocation's devices. Comes before they are given
  // up, with its lease held. While libvirt is on the host but does not answer, that cannot be
  // known, and it fails with kLibvirtUnavailable. It never changes a running domain's devices.
  absl::Status Clear(const Allocation& record, IfNamed if_named, const std::string& caller);

  // A resize keeps the domain. Vacate takes the devices out of its definition first, so that it
  // never names any that have become another tenant's, and CheckMove only says whether it could.
  // Both refuse a domain that is running, that gpupart did not fill in, or that could not take
  // `planned`.
  absl::Status CheckMove(const Allocation& record, const Allocation& planned);
  absl::Status Vacate(Lease<Allocation>& lease, const Allocation& planned);
  // Puts in the devices that the allocation has now. These two are also a Duty for the reconciler.
  static bool AwaitsRefill(const Allocation& allocation);
  absl::Status Refill(Lease<Allocation>& lease);

  // As last observed.
  std::optional<DomainStatus> DomainOf(const Allocation& allocation) const {
    return index.Latest()->DomainOf(allocation);
  }
  // What makes the allocation's domain slow, or will keep it from starting.
  std::vector<std::string> WarningsFor(const Allocation& allocation,
                                       const Topology& topology) const;
  std::vector<std::string> WarningsOn(const VmPlacement& placement, bool runs,
                                      const Allocation& allocation, const Topology& topology) const;

  // The allocation as the guest module takes it, without a driver version or packages. It refers to
  // the topology of `parts`, which must outlive it. An allocation that is ending or no longer fits
  // the host is refused, since its addresses may now be another tenant's, and so is a slice that is
  // not ready, and iommufd on a kernel without it.
  absl::StatusOr<Guest> GuestFor(const Allocation& record, const Parts& parts,
                                 const PassOptions& options) const;
  FreeHugePages ReadFreeHugePages() const;

  DomainIndex& index;
  Ledger& ledger;
  Store& store;
  const Gpus& gpus;
  // The prefix of /sys, /proc and /dev.
  const std::string root;
};

// Fails unless a VM can take the allocation's devices now.
absl::Status RefuseUnlessUsable(const Allocation& record);

}  // namespace gpupart
