#pragma once

#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/topology/topology.h"

// GPUs that reach each other past the IOMMU and any switch that could part them. No I/O.
namespace gpupart {

struct LinkSet {
  // At least two, in address order.
  std::vector<PciAddress> gpus;
  // An XGMI hive: a reset of one reaches the others.
  bool shares_reset = false;
};

// From the links and hives in the notes. Where they tell nothing, a model that always has links is
// taken to be linked to all others of its kind. No GPU is in two sets.
std::vector<LinkSet> FindLinkSets(const GpuNotes& notes, const Topology& topology,
                                  const std::vector<GpuVendor*>& vendors);

}  // namespace gpupart
