#include "gpupart/host/terms.h"

#include <absl/strings/str_cat.h>
#include <poll.h>

#include <algorithm>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/slice/slices.h"

namespace gpupart {

bool Ttl::Watch::WasOpened() const {
  pollfd opens{nodes.get(), POLLIN, 0};
  return announced || poll(&opens, 1, 0) != 0;
}

AllocationRequest& Amend(Allocation& allocation) {
  if (allocation.terms.Find<Amended>() == nullptr)
    allocation.terms.Edit<Amended>().first = RequestOf(allocation);
  return allocation.terms.Edit<AllocationRequest>();
}

absl::Status RefuseIfLater(const Allocation& allocation, std::optional<uint64_t> generation) {
  const std::optional<uint64_t>& own = RequestOf(allocation).generation;
  if (!generation || !own || *own <= *generation) return absl::OkStatus();
  return Error(Reason::kStaleGeneration, "the allocation ", Quote(allocation.id),
               " is of generation ", *own, " by now; name that one if it is meant");
}

std::optional<Instant> ExpiryOf(const Allocation& allocation) {
  const Ttl* ttl = allocation.terms.Find<Ttl>();
  if (ttl == nullptr || allocation.phase != Allocation::Phase::kReady) return std::nullopt;
  return ttl->began + Milliseconds(ttl->length_ms);
}

void AnnounceUse(const Allocation& allocation) {
  if (const auto& watch = allocation.terms.Get<Ttl>().watch) watch->announced = true;
}

int64_t PreparedAt(const Allocation& allocation) {
  return allocation.units.front().hand_over.value_or(HandOverId()).unix_ms;
}

uint32_t NicsPerGpu(const Allocation& allocation) {
  const size_t gpus = std::max<size_t>(allocation.Gpus().size(), 1);
  return std::max<uint32_t>(RequestOf(allocation).nics_per_gpu,
                            (NicPairsOf(allocation).size() + gpus - 1) / gpus);
}

std::string Summary(const Allocation& allocation) {
  const size_t nics = allocation.Gpus().empty() ? 0 : NicPairsOf(allocation).size();
  return absl::StrCat(
      SliceOf(allocation) ? SliceOf(allocation)->plan.type + " on " : "",
      JoinAddresses(ShownAddresses(allocation)), nics > 0 ? " with " + Count(nics, "NIC") : "",
      NetworkOf(allocation) ? " in " + NetworkOf(allocation)->ToString() : "",
      PartitionIdOf(allocation) ? absl::StrCat(" (partition ", *PartitionIdOf(allocation), ")")
                                : "",
      RequestOf(allocation).tenant.empty() ? ""
                                           : " for tenant " + Quote(RequestOf(allocation).tenant));
}

}  // namespace gpupart
