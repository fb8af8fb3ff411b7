#include "gpupart/allocator/fit.h"

#include <algorithm>
#include <chrono>

#include "gpupart/allocator/allocator.h"
#include "gpupart/allocator/slices.h"
#include "gpupart/core/ledger.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/slice.h"

namespace gpupart {
namespace {

std::chrono::minutes OldestAgeAt(int64_t unix_ms, const LedgerSnapshot& ledger) {
  int64_t first = unix_ms;
  for (const auto& [id, record] : ledger.allocations) {
    if (!record->IsEnding()) first = std::min(first, record->created_unix_ms);
  }
  return std::chrono::floor<std::chrono::minutes>(std::chrono::milliseconds(unix_ms - first));
}

}  // namespace

double FitScore(const HostStatus& before, const Allocation& planned) {
  const auto existing = before.ledger().allocations.find(planned.id);
  if (existing != before.ledger().allocations.end() && !existing->second->IsEnding()) return 1;

  std::vector<size_t> units;
  for (const UnitRecord& unit : planned.units) {
    if (const std::optional<size_t> index = before.Locate(planned, unit)) units.push_back(*index);
  }
  const Supply& supply = before.supply();
  if (!RequestOf(planned).slice || units.empty()) {
    return FitOfUnits(Leftover(supply, units),
                      OldestAgeAt(planned.created_unix_ms, before.ledger()));
  }

  const size_t unit = units.front();
  const SliceCatalog* catalog = before.CatalogOf(unit);
  if (SliceOf(planned) == nullptr || catalog == nullptr) return FitOfWholeGpuForSlice(supply, unit);
  SliceableGpu gpu{*catalog};
  for (const Claim& claim : before.units()[unit].claims) {
    if (const SliceRecord* other = SliceOf(*claim.allocation)) gpu.slices.push_back(other->plan);
  }
  return FitOfSlice(supply, unit, gpu, SliceOf(planned)->plan);
}

}  // namespace gpupart
