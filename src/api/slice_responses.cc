
#include "gpupart/base/text.h"
#include "gpupart/resources/slice/slices.h"
#include "responses.h"

namespace gpupart {
namespace {

v1::SliceKind SliceKindOf(Slice::Kind kind) {
  return Translate(kind, {v1::SLICE_KIND_MIG, v1::SLICE_KIND_TIME_SLICED_VGPU,
                          v1::SLICE_KIND_MIG_BACKED_VGPU, v1::SLICE_KIND_VIRTUAL_FUNCTION});
}

void AddIsolation(const Slice& slice, v1::Slice& out) {
  const auto add = [&](const char* what, bool own) {
    own ? out.add_isolated(what) : out.add_shared(what);
  };
  add("memory", true);
  add("memory_bandwidth", slice.mig.has_value());
  add("cache", slice.mig.has_value());
  add("compute", slice.mig.has_value());
  add("kernel_driver", slice.kind != Slice::Kind::kMig);
  add("pcie_link", false);
  add("power", false);
  add("firmware", false);
}

}  // namespace

v1::Isolation DescribeIsolation(Isolation isolation) {
  return Translate(isolation, {v1::ISOLATION_TIME_SHARED, v1::ISOLATION_HARDWARE_SLICE,
                               v1::ISOLATION_DEDICATED_GPU});
}

v1::Scheduler DescribeScheduler(const Scheduler& scheduler) {
  v1::Scheduler out;
  out.set_policy(Translate(scheduler.policy,
                           {v1::SCHEDULER_POLICY_BEST_EFFORT, v1::SCHEDULER_POLICY_EQUAL_SHARE,
                            v1::SCHEDULER_POLICY_FIXED_SHARE}));
  if (scheduler.time_slice_ns)
    out.mutable_time_slice()->set_nanos(static_cast<int32_t>(*scheduler.time_slice_ns));
  return out;
}

v1::Offer DescribeOffer(const SliceOffer& offer) {
  v1::Offer out;
  out.set_kind(SliceKindOf(offer.kind));
  out.set_type(Printable(offer.type));
  out.set_memory_mib(offer.memory_mib);
  out.set_isolation(DescribeIsolation(IsolationOf(offer.kind)));
  out.set_free(offer.free);
  return out;
}

v1::SliceMenu DescribeMenu(const SliceMenu& menu) {
  v1::SliceMenu out;
  out.set_gpu_address(menu.gpu.ToString());
  out.set_obstacle(Printable(menu.obstacle));
  for (const auto& [name, amount] : menu.budget) (*out.mutable_budget())[Printable(name)] = amount;
  for (const SlicePlace& place : menu.places) {
    v1::SlicePlace& added = *out.add_places();
    added.set_kind(SliceKindOf(place.kind));
    added.set_type(Printable(place.type));
    added.set_memory_mib(place.memory_mib);
    added.set_family(Printable(place.family));
    if (place.mig_start) added.set_mig_start(*place.mig_start);
    added.set_most(place.most);
    for (const auto& [name, amount] : place.takes)
      (*added.mutable_takes())[Printable(name)] = amount;
  }
  return out;
}

v1::Slice DescribeSlice(const Allocation& record) {
  const auto& [slice, host, access] = *SliceOf(record);
  v1::Slice out;
  out.set_kind(SliceKindOf(slice.kind));
  out.set_type(Printable(slice.type));
  out.set_memory_mib(slice.memory_mib);
  out.set_gpu_address(record.Gpus().front().ToString());
  if (slice.mig) {
    out.set_mig_start(slice.mig->start);
    out.set_mig_size(slice.mig->size);
  }
  out.set_mig_uuid(Printable(access.mig_uuid));
  if (access.mediated) out.set_mdev_uuid(slice.mdev_uuid);
  if (access.vf) out.set_vf_address(access.vf->ToString());
  if (access.iommu_group) out.set_iommu_group(*access.iommu_group);
  if (slice.scheduler) *out.mutable_scheduler() = DescribeScheduler(*slice.scheduler);
  AddIsolation(slice, out);
  return out;
}

}  // namespace gpupart
