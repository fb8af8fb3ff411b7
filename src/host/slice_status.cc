// The part of HostStatus that concerns slices.
#include <algorithm>
#include <functional>

#include "gpupart/allocator/allocator.h"
#include "gpupart/allocator/slices.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/host/host_status.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/slice.h"

namespace gpupart {
namespace {

bool IsSlice(const Claim& claim) { return SliceOf(*claim.allocation) != nullptr; }

std::vector<Slice> SlicesIn(const UnitStatus& status) {
  std::vector<Slice> slices;
  for (const RecordPtr& record : status.Records()) {
    if (const SliceRecord* slice = SliceOf(*record)) slices.push_back(slice->plan);
  }
  return slices;
}

}  // namespace

void HostStatus::PlaceSlices() {
  for (const auto& [gpu, seen] : *observed_.slices) {
    const std::optional<size_t> unit = topology().UnitOf(gpu);
    if (!unit) continue;
    UnitStatus& status = units_[*unit];
    const std::vector<Slice> slices = SlicesIn(status);
    status.mig_mode =
        std::ranges::any_of(slices, [](const Slice& each) { return each.mig.has_value(); });
    if (FreedSince({gpu}, seen.time)) continue;
    status.mig_mode |= seen.value->setup.mig_mode;
    status.foreign_slices = ForeignSlices(*seen.value, slices);
  }
}

const SliceCatalog* HostStatus::CatalogOf(size_t unit) const {
  const std::vector<PciAddress>& gpus = topology().units()[unit].gpus;
  if (gpus.size() != 1 || !observed_.slices->contains(gpus.front())) return nullptr;
  return &observed_.slices->at(gpus.front()).value->catalog;
}

bool HostStatus::IsBlocked(size_t unit) const {
  const SliceCatalog* catalog = CatalogOf(unit);
  const bool has_vgpus =
      catalog != nullptr && (!catalog->vgpu_types.empty() || catalog->plain_vfs > 0);
  return std::ranges::any_of(topology().units()[unit].blockers, [&](const Blocker& blocker) {
    return !has_vgpus || (blocker.cause != Blocker::kHasVfs && blocker.cause != Blocker::kFabric);
  });
}

SliceSupply HostStatus::SliceSupplyWith(const Relax& relax) const {
  SliceSupply supply{.whole = SupplyWith(relax), .policy = options().sharing};
  const Supply beside_slices = SupplyWith([&](UnitStatus& status) {
    // Whoever holds a GPU that has slices is most likely using one.
    const bool sliced = std::ranges::any_of(status.claims, IsSlice);
    relax(status);
    std::erase_if(status.claims, [](const Claim& claim) {
      return IsSlice(claim) && claim.strength == Claim::kFirm;
    });
    if (sliced) status.holders.clear();
    // The host's driver keeps slices off the links.
    std::erase_if(status.linked, [](const LinkedUser& user) { return SliceOf(*user.record); });
  });
  for (size_t index = 0; index < topology().gpu_units().size(); ++index) {
    const SliceCatalog* catalog = CatalogOf(index);
    if (catalog == nullptr) continue;
    UnitStatus status = units_[index];
    relax(status);
    SliceableGpu& gpu = supply.gpus[index] = {*catalog, status.mig_mode, SlicesIn(status)};
    const std::string& driver = observed_.drivers.value.at(topology().units()[index].gpus.front());
    if (beside_slices.obstacles.contains(index)) {
      gpu.obstacle = beside_slices.obstacles.at(index);
    } else if (!IsHostDriver(driver) &&
               !ledger_.warm.contains(topology().units()[index].gpus.front()) &&
               !FreedSince(topology().units()[index].gpus, observed_.drivers.time)) {
      gpu.obstacle = {Obstacle::kForeign, "off its host driver, which alone can slice it"};
    }
  }
  return supply;
}

}  // namespace gpupart
