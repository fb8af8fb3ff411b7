#include "migration.h"

#include "gpupart/base/status.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/slice.h"
#include "requests.h"
#include "responses.h"
#include "slice_responses.h"

namespace gpupart {
namespace {

constexpr size_t kMaxMetadataBytes = 16 << 10;

}  // namespace

v1::MigrationPlan DescribePlan(const Allocation& record, const MigrationTerms& terms) {
  v1::MigrationPlan plan;
  plan.set_allocation_id(record.id);
  plan.set_tenant(RequestOf(record).tenant);
  if (SliceOf(record) == nullptr) {
    plan.mutable_gpus()->set_count(record.Gpus().size());
    plan.mutable_nics()->set_per_gpu(NicsPerGpu(record));
    plan.set_exclusive_switches(RequestOf(record).exclusive_switches);
  } else if (const Slice& slice = SliceOf(record)->plan; slice.kind == Slice::Kind::kMig) {
    plan.mutable_mig()->set_profile(slice.type);
  } else {
    plan.mutable_vgpu()->set_type(slice.type);
    if (slice.scheduler)
      *plan.mutable_vgpu()->mutable_scheduler() = DescribeScheduler(*slice.scheduler);
  }
  if (NetworkOf(record)) *plan.mutable_network() = DescribeNetwork(*NetworkOf(record));
  plan.set_gpu_ids(terms.gpu_ids);
  plan.set_driver_version(terms.driver_version);
  plan.set_vgpu_metadata(terms.vgpu_metadata);
  plan.set_source_device(terms.source_device);
  plan.set_live(terms.cold_reason.empty());
  plan.set_cold_reason(terms.cold_reason);
  return plan;
}

absl::StatusOr<Import> ParseImport(const v1::ImportAllocationRequest& request) {
  const v1::MigrationPlan& plan = request.plan();
  if (plan.gpu_ids().empty() || plan.live() != plan.cold_reason().empty() ||
      plan.vgpu_metadata().size() > kMaxMetadataBytes) {
    return Error(Reason::kInvalidRequest,
                 "the plan is missing or damaged; pass on what ExportAllocation gave, unchanged");
  }
  RETURN_IF_ERROR(ValidateText("plan.cold_reason", plan.cold_reason()));
  v1::AllocateRequest allocate;
  allocate.set_allocation_id(request.allocation_id().empty() ? plan.allocation_id()
                                                             : request.allocation_id());
  allocate.set_tenant(plan.tenant());
  if (plan.has_gpus()) *allocate.mutable_gpus() = plan.gpus();
  if (plan.has_mig()) *allocate.mutable_mig() = plan.mig();
  if (plan.has_vgpu()) *allocate.mutable_vgpu() = plan.vgpu();
  *allocate.mutable_nics() = plan.nics();
  allocate.set_exclusive_switches(plan.exclusive_switches());
  *allocate.mutable_network() = plan.network();
  if (request.has_generation()) allocate.set_generation(request.generation());
  if (request.has_owner_uid()) allocate.set_owner_uid(request.owner_uid());
  if (request.has_ttl()) *allocate.mutable_ttl() = request.ttl();
  ASSIGN_OR_RETURN(const AllocationRequest parsed, ParseRequest(allocate));
  return Import{allocate.allocation_id(),
                parsed,
                {plan.gpu_ids(), plan.driver_version(), plan.vgpu_metadata(), plan.source_device(),
                 plan.cold_reason()},
                request.domain_xml(),
                request.cold(),
                request.validate_only()};
}

}  // namespace gpupart
