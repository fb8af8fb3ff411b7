#pragma once

#include <absl/status/status.h>

#include <set>
#include <string>
#include <vector>

#include "gpupart/core/records.h"
#include "gpupart/host/domain_index.h"
#include "gpupart/store/store.h"

// Takes devices out of domains. The caller holds the allocation's lease and the index's edit lock.
namespace gpupart {

// The devices that the running domain has of the allocation, or had of it before a repair.
std::set<std::string> LiveDevicesOf(const Domain& domain, const Allocation& record);

// Returns once the running domain has none of `devices`. Fails with kDeviceHeld if its guest has
// not let go of them within libvirt's time limit.
absl::Status Unplug(DomainIndex& index, const Domain& domain, const std::set<std::string>& devices);

// Sets, or with an empty `xml` removes, gpupart's metadata in the running domain.
absl::Status SetLiveMark(DomainIndex& index, const Domain& domain, const std::string& xml);

// Takes the allocation out of both definitions, and tells of it in an event.
absl::Status TakeOut(DomainIndex& index, Store& store, const Domain& domain,
                     const Allocation& record, const std::string& caller);

// As `domain "a"` or `domains "a", "b"`.
Mention NamesOf(const std::vector<const Domain*>& domains);

// Whether libvirt must be asked before the allocation's devices are given up, and its answer.
bool DomainsMayName(Libvirt& libvirt, const Allocation& record);
absl::StatusOr<DomainObservationPtr> AskLibvirt(DomainIndex& index, const Allocation& record);

}  // namespace gpupart
