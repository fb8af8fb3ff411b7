#include "gpupart/cli/requests.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <map>

#include "gpupart/base/text.h"
#include "gpupart/cli/arguments.h"
#include "gpupart/cli/json.h"
#include "gpupart/client/connection.h"
#include "gpupart/client/errors.h"
#include "gpupart/config/document.h"

namespace gpupart::cli {
namespace {

absl::StatusOr<uint32_t> OwnerUid(const std::string& owner, const Endpoint& endpoint) {
  if (endpoint.is_tcp() && !absl::ascii_isdigit(owner.front())) {
    return UsageError("--owner: over TCP give a uid, since names may differ on the daemon's host");
  }
  absl::StatusOr<uint32_t> uid = ParseUser(owner);
  return uid.ok() ? uid : UsageError(absl::StrCat("--owner: ", uid.status().message()));
}

template <typename Request>
absl::Status SetCommonFields(const Arguments& arguments, const Endpoint& endpoint,
                             Request& request) {
  request.set_allocation_id(arguments.allocation_id);
  request.set_validate_only(arguments.dry_run);
  if (arguments.generation) request.set_generation(*arguments.generation);
  if (arguments.ttl) SetDuration(*arguments.ttl, *request.mutable_ttl());
  if (!arguments.owner.empty()) {
    ASSIGN_OR_RETURN(const uint32_t uid, OwnerUid(arguments.owner, endpoint));
    request.set_owner_uid(uid);
  }
  return absl::OkStatus();
}

template <typename Request>
void SetNetwork(const Arguments& arguments, Request& request) {
  if (arguments.pkey) request.mutable_network()->set_pkey(*arguments.pkey);
  if (arguments.vlan) request.mutable_network()->set_vlan(*arguments.vlan);
}

bool WantsWholeGpus(const Arguments& arguments) {
  return arguments.gpu_count || !arguments.devices.empty() || arguments.partition_id;
}

absl::Status CheckOptionsGoTogether(const Arguments& arguments) {
  const bool whole = WantsWholeGpus(arguments);
  const bool vgpu = !arguments.vgpu_type.empty();
  const bool need = arguments.memory_mib.has_value();
  if (whole + !arguments.mig_profile.empty() + vgpu + need != 1) {
    return UsageError(
        "ask for one thing: whole GPUs with --gpus, --device or --partition, or else --mig, --vgpu "
        "or --memory");
  }
  if (!whole &&
      (!arguments.model.empty() || arguments.nics_per_gpu || arguments.exclusive_switches)) {
    return UsageError(
        "--model, --nics and --exclusive-switches need --gpus, --device or --partition");
  }
  if ((arguments.pkey || arguments.vlan) && arguments.nics_per_gpu.value_or(0) == 0) {
    return UsageError("--pkey and --vlan need --nics");
  }
  if (!vgpu && !arguments.scheduler.empty()) return UsageError("--scheduler needs --vgpu");
  if (arguments.time_slice && arguments.scheduler.empty()) {
    return UsageError("--time-slice needs --scheduler");
  }
  if (!need && !arguments.isolation.empty()) return UsageError("--isolation needs --memory");
  if (arguments.container && !need && !whole) {
    return UsageError("--container needs --memory, --gpus, --device or --partition");
  }
  return absl::OkStatus();
}

v1::GpuRequest GpusOf(const Arguments& arguments) {
  v1::GpuRequest gpus;
  gpus.set_count(arguments.gpu_count.value_or(0));
  gpus.set_model(arguments.model);
  gpus.mutable_addresses()->Assign(arguments.devices.begin(), arguments.devices.end());
  if (arguments.partition_id) gpus.set_partition_id(*arguments.partition_id);
  return gpus;
}

void SetWholeGpus(const Arguments& arguments, v1::AllocateRequest& request) {
  *request.mutable_gpus() = GpusOf(arguments);
  if (arguments.nics_per_gpu > 0U)
    request.mutable_nics()->set_per_gpu(arguments.nics_per_gpu.value_or(0));
  request.set_exclusive_switches(arguments.exclusive_switches);
  request.set_container(arguments.container);
}

void SetVgpu(const Arguments& arguments, v1::VgpuRequest& vgpu) {
  const std::map<std::string, v1::SchedulerPolicy> policies = {
      {"best-effort", v1::SCHEDULER_POLICY_BEST_EFFORT},
      {"equal-share", v1::SCHEDULER_POLICY_EQUAL_SHARE},
      {"fixed-share", v1::SCHEDULER_POLICY_FIXED_SHARE}};
  vgpu.set_type(arguments.vgpu_type);
  if (arguments.scheduler.empty()) return;
  v1::Scheduler& scheduler = *vgpu.mutable_scheduler();
  scheduler.set_policy(policies.at(arguments.scheduler));
  if (arguments.time_slice) SetDuration(*arguments.time_slice, *scheduler.mutable_time_slice());
}

void SetNeed(const Arguments& arguments, v1::NeedRequest& need) {
  const std::map<std::string, v1::Isolation> isolations = {
      {"", v1::ISOLATION_UNSPECIFIED},
      {"time-shared", v1::ISOLATION_TIME_SHARED},
      {"hardware", v1::ISOLATION_HARDWARE_SLICE},
      {"dedicated", v1::ISOLATION_DEDICATED_GPU}};
  need.set_memory_mib(arguments.memory_mib.value_or(0));
  need.set_isolation(isolations.at(arguments.isolation));
  need.set_container(arguments.container);
}

// Takes what `export` prints, with or without --json.
absl::StatusOr<v1::MigrationPlan> ReadPlan(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadInput(path));
  const absl::StatusOr<config::Document> document = config::Document::Parse(text, path);
  v1::ExportAllocationResponse response;
  absl::Status parsed =
      document.ok() ? absl::OkStatus()
                    : UsageError(absl::StrCat("it is not JSON: ", document.status().message()));
  if (parsed.ok()) {
    const std::string json = Serialize(document->root);
    parsed = document->root.contains("plan") ? ParseMessageJson(json, response)
                                             : ParseMessageJson(json, *response.mutable_plan());
  }
  if (parsed.ok() && response.plan().resource_case() != v1::MigrationPlan::RESOURCE_NOT_SET) {
    return response.plan();
  }
  return UsageError(absl::StrCat(path, " is not a migration plan (",
                                 parsed.ok() ? "it asks for nothing" : parsed.message(),
                                 "); make one with `gpupartctl export` on the source"));
}

absl::StatusOr<v1::GuestFormat> ParseFormat(const std::string& name) {
  v1::GuestFormat format = v1::GUEST_FORMAT_UNSPECIFIED;
  if (v1::GuestFormat_Parse(
          "GUEST_FORMAT_" + absl::StrReplaceAll(absl::AsciiStrToUpper(name), {{"-", "_"}}),
          &format)) {
    return format;
  }
  return UsageError(
      Quote(name) +
      " is not a format; use libvirt, qemu, cloud-hypervisor, nccl, cloud-init or cdi");
}

}  // namespace

void SetDuration(absl::Duration duration, google::protobuf::Duration& target) {
  const timespec parts = absl::ToTimespec(duration);
  target.set_seconds(parts.tv_sec);
  target.set_nanos(static_cast<int32_t>(parts.tv_nsec));
}

absl::StatusOr<v1::AllocateRequest> MakeAllocateRequest(const Arguments& arguments,
                                                        const Endpoint& endpoint) {
  RETURN_IF_ERROR(CheckOptionsGoTogether(arguments));
  v1::AllocateRequest request;
  RETURN_IF_ERROR(SetCommonFields(arguments, endpoint, request));
  request.set_tenant(arguments.tenant);
  request.mutable_labels()->insert(arguments.labels.begin(), arguments.labels.end());
  SetNetwork(arguments, request);
  if (arguments.numa_node) request.set_numa_node(*arguments.numa_node);
  if (WantsWholeGpus(arguments)) SetWholeGpus(arguments, request);
  if (!arguments.mig_profile.empty()) request.mutable_mig()->set_profile(arguments.mig_profile);
  if (!arguments.vgpu_type.empty()) SetVgpu(arguments, *request.mutable_vgpu());
  if (arguments.memory_mib) SetNeed(arguments, *request.mutable_need());
  return request;
}

absl::StatusOr<v1::ImportAllocationRequest> MakeImportRequest(const Arguments& arguments,
                                                              const Endpoint& endpoint) {
  if (arguments.plan_file == "-" && arguments.domain_file == "-") {
    return UsageError("the plan and the domain cannot both come from standard input");
  }
  v1::ImportAllocationRequest request;
  RETURN_IF_ERROR(SetCommonFields(arguments, endpoint, request));
  request.set_cold(arguments.cold);
  ASSIGN_OR_RETURN(*request.mutable_plan(), ReadPlan(arguments.plan_file));
  ASSIGN_OR_RETURN(*request.mutable_domain_xml(), ReadDomain(arguments.domain_file));
  return request;
}

v1::PassOptions MakePassOptions(const Arguments& arguments) {
  v1::PassOptions options;
  options.set_iommufd(arguments.iommufd);
  options.set_peer_to_peer_clique(arguments.clique);
  options.set_no_agent(arguments.no_agent);
  return options;
}

absl::StatusOr<v1::RenderGuestRequest> MakeRenderRequest(const Arguments& arguments) {
  v1::RenderGuestRequest request;
  request.set_allocation_id(arguments.allocation_id);
  ASSIGN_OR_RETURN(const v1::GuestFormat format, ParseFormat(arguments.format));
  request.set_format(format);
  ASSIGN_OR_RETURN(*request.mutable_domain_xml(), ReadDomain(arguments.domain_file));
  v1::VmShape& shape = *request.mutable_shape();
  shape.set_vcpus(arguments.vcpus.value_or(0));
  shape.set_sockets(arguments.sockets.value_or(0));
  shape.set_threads_per_core(arguments.threads.value_or(0));
  shape.set_memory_mib(arguments.memory_mib.value_or(0));
  shape.set_huge_page_mib(arguments.huge_page_mib.value_or(0));
  shape.set_devices_only(arguments.devices_only);
  for (const uint32_t node : arguments.host_nodes) shape.add_host_nodes(node);
  *request.mutable_options() = MakePassOptions(arguments);
  request.set_for_cloud_hypervisor(arguments.hypervisor == "cloud-hypervisor");
  return request;
}

absl::StatusOr<v1::AdoptRequest> MakeAdoptRequest(const Arguments& arguments) {
  if (arguments.devices.empty() && !arguments.partition_id) {
    return UsageError("say which GPUs to adopt, with --device or --partition");
  }
  auto request = About<v1::AdoptRequest>(arguments.allocation_id);
  request.set_tenant(arguments.tenant);
  request.mutable_labels()->insert(arguments.labels.begin(), arguments.labels.end());
  request.mutable_addresses()->Assign(arguments.devices.begin(), arguments.devices.end());
  if (arguments.partition_id) request.set_partition_id(*arguments.partition_id);
  if (arguments.generation) request.set_generation(*arguments.generation);
  SetNetwork(arguments, request);
  return request;
}

absl::StatusOr<v1::ResizeRequest> MakeResizeRequest(const Arguments& arguments) {
  if (!WantsWholeGpus(arguments))
    return UsageError("give the new size with --gpus, --device or --partition");
  auto request = About<v1::ResizeRequest>(arguments.allocation_id);
  *request.mutable_gpus() = GpusOf(arguments);
  request.set_validate_only(arguments.dry_run);
  request.set_any_numa_node(arguments.any_numa_node);
  if (arguments.numa_node) request.set_numa_node(*arguments.numa_node);
  if (arguments.generation) request.set_generation(*arguments.generation);
  return request;
}

absl::StatusOr<v1::UpdateAllocationRequest> MakeUpdateRequest(const Arguments& arguments) {
  if (arguments.labels.empty() && arguments.removed_labels.empty() && !arguments.ttl &&
      !arguments.no_ttl)
    return UsageError("say what to change, with --label, --remove-label, --ttl or --no-ttl");
  auto request = About<v1::UpdateAllocationRequest>(arguments.allocation_id);
  request.mutable_set_labels()->insert(arguments.labels.begin(), arguments.labels.end());
  request.mutable_remove_labels()->Assign(arguments.removed_labels.begin(),
                                          arguments.removed_labels.end());
  if (arguments.ttl) SetDuration(*arguments.ttl, *request.mutable_ttl());
  request.set_remove_ttl(arguments.no_ttl);
  if (arguments.generation) request.set_generation(*arguments.generation);
  return request;
}

}  // namespace gpupart::cli
