#pragma once

#include <set>

#include "gpupart/base/pci_address.h"
#include "gpupart/host/host_status.h"
#include "gpupart/store/store.h"

namespace gpupart {

// Announces each unit that someone else has set up, once. For one thread.
class ForeignUseWatch {
 public:
  explicit ForeignUseWatch(Store& store) : store_(store) {}
  void Report(const HostStatus& host);

 private:
  Store& store_;
  std::set<PciAddress> foreign_units_;
};

// The NICs that no record has and no VM can have.
std::set<PciAddress> IdleNics(const HostStatus& host);

}  // namespace gpupart
