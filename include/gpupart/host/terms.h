#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "gpupart/allocator/allocator.h"
#include "gpupart/allocator/slice_request.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/core/records.h"
#include "gpupart/store/event.h"
#include "gpupart/topology/network.h"
#include "host/host.pb.h"

// What this module keeps in Allocation::terms.
namespace gpupart {

// What a caller asked for, with its later changes.
struct AllocationRequest {
  enum class Call { kAllocate, kActivatePartition, kAdopt };

  Call call = Call::kAllocate;
  std::string tenant;
  GpuRequest gpus;
  std::optional<uint64_t> generation;
  std::optional<uint32_t> owner_uid;
  std::optional<int64_t> ttl_ms;
  uint32_t nics_per_gpu = 0;
  bool exclusive_switches = false;
  // Stands in the place of `gpus`.
  std::optional<SliceRequest> slice;
  // As the caller named it; see NetworkOf.
  std::optional<Network> network;
  LabelMap labels;
  // Its whole GPUs are for containers.
  bool container = false;
  GPUPART_FIELDS(call, tenant, gpus, generation, owner_uid, ttl_ms, nics_per_gpu,
                 exclusive_switches, slice, network, labels, container)
  using Message = wire::AllocationRequest;

  friend bool operator==(const AllocationRequest&, const AllocationRequest&) = default;
};

// Its request has been changed. The one that made it may still be repeated.
struct Amended {
  AllocationRequest first;
  uint32_t resizes = 0;
  GPUPART_FIELDS(first, resizes)
  using Message = wire::Amended;
};

// The libvirt domain that gave up its devices for a resize, and has not got the new ones yet.
struct DomainToRefill {
  std::string uuid;
  GPUPART_FIELDS(uuid)
  using Message = wire::DomainToRefill;
};

// Why it got these devices.
struct Explanation {
  std::string text;
  GPUPART_FIELDS(text)
  using Message = wire::Explanation;
};

// The libvirt domain that it was attached to.
struct DomainLink {
  std::string uuid;
  std::string name;
  bool release_on_undefine = false;
  GPUPART_FIELDS(uuid, name, release_on_undefine)
  using Message = wire::DomainLink;
};

// A libvirt domain that used it when libvirt last answered, attached or not.
struct SeenInDomain {
  std::string name;
  GPUPART_FIELDS(name)
  using Message = wire::SeenInDomain;
};

// It has this term until a VM has used it, or may have.
struct Ttl {
  // Whether anything has opened the devices. Every copy of the allocation shares it.
  struct Watch {
    UniqueFd nodes;
    // A domain is about to, through copies of the nodes.
    std::atomic<bool> announced = false;
    // The time of the last search for holders after which a slice was found to be unused.
    std::atomic<Instant> unused_at;

    bool WasOpened() const;
  };

  int64_t length_ms = 0;
  GPUPART_SOME_FIELDS(length_ms)
  using Message = wire::Ttl;

  Instant began = Clock::now();
  // Null if there was a time when this process was not watching.
  std::shared_ptr<Watch> watch;
  // It was still unused when a resize began, so the watch goes on once it is ready again.
  bool resumes = false;
};

inline const AllocationRequest& RequestOf(const Allocation& allocation) {
  return allocation.terms.Get<AllocationRequest>();
}
// The request, to be changed.
AllocationRequest& Amend(Allocation& allocation);

// Refuses a change that was meant for an earlier allocation with the id.
absl::Status RefuseIfLater(const Allocation& allocation, std::optional<uint64_t> generation);

// Null if it has none.
inline const DomainLink* DomainLinkOf(const Allocation& allocation) {
  return allocation.terms.Find<DomainLink>();
}
// Absent unless its ttl is running.
std::optional<Instant> ExpiryOf(const Allocation& allocation);
// For an allocation that a domain is about to use: its ttl will be ended rather than run out.
void AnnounceUse(const Allocation& allocation);
// When it last became ready; 0 if that is not known.
int64_t PreparedAt(const Allocation& allocation);
// What it asked for, or if it was adopted what it has.
uint32_t NicsPerGpu(const Allocation& allocation);
// Its GPUs, partition and tenant, for the message of an event.
std::string Summary(const Allocation& allocation);

}  // namespace gpupart
