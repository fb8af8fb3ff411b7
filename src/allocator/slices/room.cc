#include "room.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/time/time.h>

#include <algorithm>
#include <limits>

#include "mig_layout.h"

namespace gpupart::slicing {
namespace {

using Kind = Slice::Kind;

uint64_t Minus(uint64_t a, uint64_t b) { return a - std::min(a, b); }

const char* PolicyWords(Scheduler::Policy policy) {
  if (policy == Scheduler::Policy::kBestEffort) return "best effort";
  return policy == Scheduler::Policy::kEqualShare ? "equal share" : "fixed share";
}

std::string TimeWords(uint32_t nanoseconds) {
  return absl::FormatDuration(absl::Nanoseconds(nanoseconds));
}

std::string SchedulerWords(const std::optional<Scheduler>& scheduler) {
  if (!scheduler) return "the host's";
  return absl::StrCat(PolicyWords(scheduler->policy),
                      scheduler->time_slice_ns ? ", " + TimeWords(*scheduler->time_slice_ns) : "");
}

const char* KindWords(Kind kind) {
  if (kind == Kind::kMig) return "MIG slices for containers";
  if (kind == Kind::kMigBackedVgpu) return "MIG-backed vGPUs";
  return kind == Kind::kTimeSlicedVgpu ? "time-sliced vGPUs" : "plain VFs";
}

// The rule that keeps the two off one GPU, or null.
const char* Conflict(const Slice& a, const Slice& b) {
  constexpr const char* kOneSize = "it takes one size at a time, now that of {type}";
  if (a.kind != b.kind) return "it has {kind}, which mix with no other kind";
  if (a.vf_count != b.vf_count) return kOneSize;
  if (a.kind != Kind::kTimeSlicedVgpu) return nullptr;
  if (a.scheduler != b.scheduler) return "its vGPUs use another scheduler ({scheduler})";
  if ((a.memory_mib == 0 || b.memory_mib == 0) && a.vgpu_type_id != b.vgpu_type_id)
    return "it takes one type at a time, now {type}";
  if (a.mixed_sizes != b.mixed_sizes) return "it is in {mode}-size mode";
  return !a.mixed_sizes && a.memory_mib != b.memory_mib ? kOneSize : nullptr;
}

// Series of one size draw on the same maximum.
uint64_t InstancesLeft(const Product& product, const Slice& draft) {
  const VgpuType& type = *product.vgpu;
  const auto made = std::ranges::count_if(product.gpu->slices, [&](const Slice& slice) {
    return draft.kind == Kind::kMigBackedVgpu ? slice.vgpu_type_id == type.id
                                              : slice.memory_mib == draft.memory_mib;
  });
  return Minus(draft.mixed_sizes ? type.max_instances_mixed : type.max_instances, made);
}

bool MayMixSizes(const SliceSupply& supply, const Product& product,
                 const std::optional<Scheduler>& scheduler) {
  return supply.policy.mixed_vgpu_sizes && product.gpu->catalog.mixed_sizes &&
         product.memory_mib > 0 && product.vgpu->max_instances_mixed > 0 &&
         (!scheduler || scheduler->policy != Scheduler::Policy::kFixedShare) &&
         !NeedsPartition(supply, product);
}

}  // namespace

uint64_t TotalMemory(const SliceCatalog& catalog) {
  // NVML's total leaves out what the driver and ECC reserve, while a type's size includes it. The
  // largest type is the whole framebuffer in the types' own measure.
  uint64_t total = catalog.memory_mib;
  for (const VgpuType& type : catalog.vgpu_types) {
    total = std::max(total, type.memory_mib * (catalog.memory_mib == 0 ? type.max_instances : 1));
  }
  return total;
}

uint64_t MemoryLeft(const SliceableGpu& gpu) {
  uint64_t left = TotalMemory(gpu.catalog);
  for (const Slice& slice : gpu.slices) left = Minus(left, slice.memory_mib);
  return left;
}

uint32_t VfsFor(const Product& product, const Slice& draft) {
  return product.vgpu != nullptr ? product.gpu->catalog.vgpu_vfs : draft.vf_count;
}

bool VfIsFree(const SliceableGpu& gpu, uint32_t index) {
  return std::ranges::none_of(gpu.slices,
                              [&](const Slice& slice) { return slice.vf_index == index; });
}

Slice Draft(const SliceSupply& supply, const Product& product,
            const std::optional<Scheduler>& scheduler) {
  Slice draft = {.kind = product.kind,
                 .type = std::string(product.type),
                 .memory_mib = product.memory_mib,
                 .vf_count = product.vf_count};
  if (product.vgpu != nullptr) draft.vgpu_type_id = product.vgpu->id;
  if (product.kind != Kind::kTimeSlicedVgpu) return draft;
  draft.scheduler = scheduler;
  // The mode can only change while the GPU is empty.
  const std::vector<Slice>& slices = product.gpu->slices;
  draft.mixed_sizes =
      slices.empty() ? MayMixSizes(supply, product, scheduler) : slices.front().mixed_sizes;
  return draft;
}

Room RoomFor(const SliceSupply& supply, const Product& product, const Slice& draft) {
  const SliceableGpu& gpu = *product.gpu;
  for (const Slice& slice : gpu.slices) {
    if (const char* conflict = Conflict(slice, draft)) return {0, conflict};
  }
  Room room = {.count = std::numeric_limits<uint32_t>::max()};
  const auto cap = [&room](uint64_t count, const char* limit) {
    if (count < room.count) room = {static_cast<uint32_t>(count), limit};
  };
  if (NeedsPartition(supply, product))
    cap(Minus(1, gpu.slices.size()), "Fabric Manager allows one time-sliced vGPU on it");
  if (draft.memory_mib > 0 && TotalMemory(gpu.catalog) > 0)
    cap(MemoryLeft(gpu) / draft.memory_mib,
        "too little memory is left, and it is never oversubscribed");
  if (product.profile != nullptr)
    cap(MigLayout(gpu.catalog, gpu.slices).Room(*product.profile),
        "its other slices leave no placement open");
  if (product.vgpu != nullptr)
    cap(InstancesLeft(product, draft), "the driver allows no more of this type");
  if (const uint32_t vfs = VfsFor(product, draft))
    cap(Minus(vfs, gpu.slices.size()), "all its VFs are in use");
  return room;
}

std::string DescribeLimit(const Product& product, const Room& room) {
  const SliceableGpu& gpu = *product.gpu;
  const Slice first = gpu.slices.empty() ? Slice() : gpu.slices.front();
  std::string text =
      absl::StrReplaceAll(room.limit, {{"{kind}", KindWords(first.kind)},
                                       {"{type}", first.type},
                                       {"{scheduler}", SchedulerWords(first.scheduler)},
                                       {"{mode}", first.mixed_sizes ? "mixed" : "equal"}});
  const uint64_t total = TotalMemory(gpu.catalog);
  if (total > 0) absl::StrAppend(&text, " (", MemoryLeft(gpu), " of ", total, " MiB left)");
  return text;
}

absl::Status CheckScheduler(const Product& product, const std::optional<Scheduler>& scheduler) {
  if (!scheduler) return absl::OkStatus();
  if (product.kind != Kind::kTimeSlicedVgpu) {
    return Error(Reason::kInvalidRequest, product.type,
                 " is not a time-sliced vGPU, so it has no scheduler; leave the scheduler out");
  }
  const std::optional<SchedulerLimits>& limits = product.gpu->catalog.scheduler;
  if (!limits) {
    return Error(Reason::kTypeNotOffered, "the driver cannot set the scheduler for ", product.type,
                 "; leave the scheduler out");
  }
  if (std::ranges::count(limits->policies, scheduler->policy) == 0) {
    std::vector<std::string> known(limits->policies.size());
    std::ranges::transform(limits->policies, known.begin(), PolicyWords);
    return Error(Reason::kTypeNotOffered, "the driver has no ", PolicyWords(scheduler->policy),
                 " scheduler for ", product.type, "; ask for one of: ", absl::StrJoin(known, ", "));
  }
  const std::optional<uint32_t>& turn = scheduler->time_slice_ns;
  if (turn && (*turn < limits->shortest_slice_ns || *turn > limits->longest_slice_ns)) {
    return Error(Reason::kTypeNotOffered, "the driver has no time slice of ", TimeWords(*turn),
                 " for ", product.type, "; ask for one from ", TimeWords(limits->shortest_slice_ns),
                 " to ", TimeWords(limits->longest_slice_ns));
  }
  return absl::OkStatus();
}

}  // namespace gpupart::slicing
