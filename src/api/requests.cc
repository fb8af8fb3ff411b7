#include "requests.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <sys/types.h>

#include <algorithm>
#include <set>

#include "gpupart/allocator/allocator.h"
#include "gpupart/allocator/slice_request.h"
#include "gpupart/api/server.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/topology/network.h"
#include "gpupart/topology/slice.h"

namespace gpupart {
namespace {

constexpr size_t kMaxMetadataBytes = 16 << 10;
constexpr size_t kMaxLabelKeyBytes = 128;
constexpr uint32_t kMostNicsPerGpu = 8;
constexpr uint64_t kMostMemoryMib = 1 << 24;
constexpr int64_t kLongestTtlSeconds = int64_t{365} * 24 * 3600;

template <typename Request>
absl::StatusOr<AllocationRequest> Begin(const Request& request, AllocationRequest::Call call) {
  RETURN_IF_ERROR(ValidateId(request.allocation_id()));
  RETURN_IF_ERROR(ValidateText("tenant", request.tenant()));
  AllocationRequest parsed{call, request.tenant()};
  ASSIGN_OR_RETURN(parsed.labels, ParseLabels(request.labels()));
  return parsed;
}

absl::Status ValidateLabelKey(const std::string& key) {
  if (!key.empty() && key.size() <= kMaxLabelKeyBytes && IsPlainText(key) &&
      key.find('=') == std::string::npos)
    return absl::OkStatus();
  return Invalid("the label ", Quote(key), " needs a key of 1 to ", kMaxLabelKeyBytes,
                 " bytes, with no equals sign and no control characters");
}

// Equal requests must compare equal however they were written, so a count follows from addresses.
absl::StatusOr<GpuRequest> ParseGpus(const v1::GpuRequest& gpus) {
  RETURN_IF_ERROR(ValidateText("gpus.model", gpus.model()));
  GpuRequest parsed{gpus.count(), gpus.model()};
  if (gpus.has_partition_id()) parsed.partition_id = gpus.partition_id();
  ASSIGN_OR_RETURN(parsed.addresses, ParseAddresses(gpus.addresses()));
  if (parsed.count == 0) parsed.count = parsed.addresses.size();
  if (!parsed.addresses.empty() && parsed.count != parsed.addresses.size()) {
    return Invalid("gpus.count is ", parsed.count, " but gpus.addresses names ",
                   parsed.addresses.size(), "; leave the count out");
  }
  if (parsed.count == 0 && !parsed.partition_id) {
    return Invalid("gpus.count is 0; ask for at least 1 GPU, or give addresses or a partition_id");
  }
  return parsed;
}

absl::StatusOr<Scheduler> ParseScheduler(const v1::Scheduler& scheduler) {
  if (!v1::SchedulerPolicy_IsValid(scheduler.policy()) ||
      scheduler.policy() == v1::SCHEDULER_POLICY_UNSPECIFIED) {
    return Invalid("vgpu.scheduler has no policy; use, for instance, SCHEDULER_POLICY_EQUAL_SHARE");
  }
  Scheduler parsed{static_cast<Scheduler::Policy>(scheduler.policy() - 1)};
  if (!scheduler.has_time_slice()) return parsed;
  if (scheduler.time_slice().seconds() != 0 || scheduler.time_slice().nanos() <= 0) {
    return Invalid(
        "vgpu.scheduler.time_slice must be above 0 and below 1 s; leave it out for the default");
  }
  parsed.time_slice_ns = scheduler.time_slice().nanos();
  return parsed;
}

absl::StatusOr<SliceRequest> ParseNamedSlice(const v1::AllocateRequest& request) {
  const char* field = request.has_mig() ? "mig.profile" : "vgpu.type";
  const std::string& type = request.has_mig() ? request.mig().profile() : request.vgpu().type();
  RETURN_IF_ERROR(ValidateText(field, type));
  SliceRequest parsed{
      request.has_mig() ? SliceRequest::By::kMigProfile : SliceRequest::By::kVgpuType,
      std::string(absl::StripAsciiWhitespace(type))};
  if (parsed.type.empty()) return Invalid(field, " is empty; choose one of the offers of GetHost");
  const std::string& gpu =
      request.has_mig() ? request.mig().gpu_address() : request.vgpu().gpu_address();
  if (!gpu.empty()) {
    ASSIGN_OR_RETURN(parsed.gpu, PciAddress::Parse(gpu));
  }
  if (request.mig().has_mig_start()) parsed.mig_start = request.mig().mig_start();
  if (request.vgpu().has_mig_start()) parsed.mig_start = request.vgpu().mig_start();
  if (request.vgpu().has_scheduler()) {
    ASSIGN_OR_RETURN(parsed.scheduler, ParseScheduler(request.vgpu().scheduler()));
  }
  return parsed;
}

absl::StatusOr<SliceRequest> ParseNeed(const v1::NeedRequest& need) {
  if (need.memory_mib() == 0 || need.memory_mib() > kMostMemoryMib) {
    return Invalid("need.memory_mib is ", need.memory_mib(),
                   "; give the memory that is needed, in MiB");
  }
  if (!v1::Isolation_IsValid(need.isolation())) {
    return Invalid(
        "need.isolation is unknown to this release; use, for instance, ISOLATION_HARDWARE_SLICE");
  }
  return SliceRequest{.by = SliceRequest::By::kNeed,
                      .memory_mib = need.memory_mib(),
                      .isolation = static_cast<Isolation>(std::max(need.isolation() - 1, 0)),
                      .container = need.container()};
}

absl::StatusOr<std::optional<Network>> ParseNetwork(const v1::Network& network) {
  if (network.has_pkey()) {
    if (network.pkey() >= 1 && network.pkey() <= kLastTenantPkey) {
      return Network{LinkLayer::kInfiniBand, static_cast<uint16_t>(network.pkey())};
    }
    return Invalid("network.pkey is 0x", absl::Hex(network.pkey()),
                   "; give one from 0x0001 to 0x7ffe, without the membership bit 0x8000");
  }
  if (!network.has_vlan()) return std::nullopt;
  if (network.vlan() >= 1 && network.vlan() <= kLastVlan) {
    return Network{LinkLayer::kEthernet, static_cast<uint16_t>(network.vlan())};
  }
  return Invalid("network.vlan is ", network.vlan(), "; give one from 1 to ", kLastVlan);
}

absl::StatusOr<int64_t> ParseTtl(const google::protobuf::Duration& ttl) {
  const bool in_range =
      ttl.seconds() >= 0 && ttl.seconds() <= kLongestTtlSeconds && ttl.nanos() >= 0;
  const int64_t milliseconds = in_range ? ttl.seconds() * 1000 + ttl.nanos() / 1000000 : 0;
  if (milliseconds == 0)
    return Invalid("ttl must be between 1 ms and 365 days; leave it out for none");
  return milliseconds;
}

}  // namespace

absl::Status ValidateId(const std::string& id) {
  const auto allowed = [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '.' || letter == '_' || letter == ':' ||
           letter == '-';
  };
  const char* problem = id.empty()                          ? "is empty"
                        : id.size() > kMaxIdLength          ? "is too long"
                        : !absl::ascii_isalnum(id[0])       ? "starts wrongly"
                        : !std::ranges::all_of(id, allowed) ? "has other characters"
                                                            : nullptr;
  if (problem == nullptr) return absl::OkStatus();
  return Invalid("allocation_id ", Quote(id), " ", problem, "; use 1 to ", kMaxIdLength,
                 " letters, digits and . _ : - starting with a letter or digit");
}

absl::Status ValidateText(const char* field, const std::string& text) {
  if (text.size() <= kMaxTextBytes && IsPlainText(text)) return absl::OkStatus();
  return Invalid(field, " ", Quote(text), " must be at most ", kMaxTextBytes,
                 " bytes, with no control characters");
}

absl::StatusOr<std::vector<PciAddress>> ParseAddresses(const AddressList& texts) {
  if (texts.size() > kMaxAddresses) {
    return Invalid(texts.size(), " addresses are too many; name at most ", kMaxAddresses);
  }
  std::set<PciAddress> addresses;
  for (const std::string& text : texts) {
    ASSIGN_OR_RETURN(const PciAddress address, PciAddress::Parse(text));
    if (!addresses.insert(address).second) {
      return Invalid(address.ToString(), " is named twice; name each GPU once");
    }
  }
  return std::vector<PciAddress>(addresses.begin(), addresses.end());
}

absl::StatusOr<LabelMap> ParseLabels(
    const google::protobuf::Map<std::string, std::string>& labels) {
  LabelMap parsed(labels.begin(), labels.end());
  for (const auto& [key, value] : parsed) {
    RETURN_IF_ERROR(ValidateLabelKey(key));
    if (ValidateText("", value).ok()) continue;
    return Invalid("the label ", Quote(key), " needs a value of at most ", kMaxTextBytes,
                   " bytes, with no control characters");
  }
  RETURN_IF_ERROR(RefuseIfTooLarge(parsed));
  return parsed;
}

absl::StatusOr<AllocationUpdate> ParseRequest(const v1::UpdateAllocationRequest& request) {
  RETURN_IF_ERROR(ValidateId(request.allocation_id()));
  AllocationUpdate update{.remove_ttl = request.remove_ttl()};
  ASSIGN_OR_RETURN(update.set_labels, ParseLabels(request.set_labels()));
  ASSIGN_OR_RETURN(update.if_labels, ParseLabels(request.if_labels()));
  for (const std::string& key : request.remove_labels()) {
    RETURN_IF_ERROR(ValidateLabelKey(key));
    if (update.set_labels.contains(key))
      return Invalid("the label ", Quote(key), " is both set and removed; do one of the two");
    update.remove_labels.insert(key);
  }
  if (request.has_ttl()) {
    if (request.remove_ttl()) return Invalid("ttl and remove_ttl contradict each other; give one");
    ASSIGN_OR_RETURN(update.ttl_ms, ParseTtl(request.ttl()));
  }
  if (request.has_generation()) update.generation = request.generation();
  return update;
}

absl::StatusOr<ResizeOptions> ParseRequest(const v1::ResizeRequest& request) {
  RETURN_IF_ERROR(ValidateId(request.allocation_id()));
  ResizeOptions options{.any_numa_node = request.any_numa_node()};
  ASSIGN_OR_RETURN(options.gpus, ParseGpus(request.gpus()));
  if (request.has_numa_node()) options.gpus.numa_node = request.numa_node();
  if (request.has_numa_node() && request.any_numa_node())
    return Invalid("numa_node and any_numa_node contradict each other; give one");
  if (request.has_generation()) options.generation = request.generation();
  return options;
}

absl::StatusOr<AllocationRequest> ParseRequest(const v1::AllocateRequest& request) {
  ASSIGN_OR_RETURN(AllocationRequest parsed, Begin(request, AllocationRequest::Call::kAllocate));
  if (request.resource_case() == v1::AllocateRequest::RESOURCE_NOT_SET) {
    return Invalid("the request asks for nothing; add, for instance, gpus: {count: 1}");
  }
  parsed.container = request.container();
  if (parsed.container &&
      (!request.has_gpus() || request.nics().per_gpu() > 0 || request.has_owner_uid())) {
    return Invalid(
        "container goes only with gpus, and without nics and owner_uid; leave those out");
  }
  if (request.has_gpus()) {
    ASSIGN_OR_RETURN(parsed.gpus, ParseGpus(request.gpus()));
  } else if (request.nics().per_gpu() > 0 || request.exclusive_switches()) {
    return Invalid(
        "nics and exclusive_switches go with whole GPUs; leave them out, or ask with gpus");
  } else {
    ASSIGN_OR_RETURN(parsed.slice,
                     request.has_need() ? ParseNeed(request.need()) : ParseNamedSlice(request));
  }
  if (request.has_numa_node())
    (parsed.slice ? parsed.slice->numa_node : parsed.gpus.numa_node) = request.numa_node();
  parsed.nics_per_gpu = request.nics().per_gpu();
  if (parsed.nics_per_gpu > kMostNicsPerGpu) {
    return Invalid("nics.per_gpu is ", parsed.nics_per_gpu, "; ask for at most ", kMostNicsPerGpu);
  }
  parsed.exclusive_switches = request.exclusive_switches();
  ASSIGN_OR_RETURN(parsed.network, ParseNetwork(request.network()));
  if (request.has_generation()) parsed.generation = request.generation();
  if (request.has_owner_uid()) parsed.owner_uid = request.owner_uid();
  // To chown, this value means "leave it as it is".
  if (parsed.owner_uid == static_cast<uid_t>(-1)) {
    return Invalid("owner_uid ", *parsed.owner_uid, " is no user; leave it out for root");
  }
  if (request.has_ttl()) {
    ASSIGN_OR_RETURN(parsed.ttl_ms, ParseTtl(request.ttl()));
  }
  return parsed;
}

absl::StatusOr<AllocationRequest> ParseRequest(const v1::ActivatePartitionRequest& request) {
  ASSIGN_OR_RETURN(AllocationRequest parsed,
                   Begin(request, AllocationRequest::Call::kActivatePartition));
  if (!request.has_partition_id()) {
    return Invalid("partition_id is missing; choose one from ListPartitions");
  }
  parsed.gpus.partition_id = request.partition_id();
  return parsed;
}

absl::StatusOr<AllocationRequest> ParseRequest(const v1::AdoptRequest& request) {
  ASSIGN_OR_RETURN(AllocationRequest parsed, Begin(request, AllocationRequest::Call::kAdopt));
  ASSIGN_OR_RETURN(parsed.gpus.addresses, ParseAddresses(request.addresses()));
  if (request.has_partition_id()) parsed.gpus.partition_id = request.partition_id();
  if (parsed.gpus.addresses.empty() && !parsed.gpus.partition_id) {
    return Invalid("there is nothing to adopt; give the GPUs' addresses or their partition_id");
  }
  ASSIGN_OR_RETURN(parsed.network, ParseNetwork(request.network()));
  if (request.has_generation()) parsed.generation = request.generation();
  return parsed;
}

absl::StatusOr<std::optional<PciAddress>> ParseCordonTarget(const std::string& address, bool host) {
  if (host) return std::nullopt;
  if (address.empty()) return Invalid("there is no target; give a GPU's address, or set host");
  ASSIGN_OR_RETURN(const PciAddress gpu, PciAddress::Parse(address));
  return gpu;
}

absl::StatusOr<Import> ParseImport(const v1::ImportAllocationRequest& request) {
  const v1::MigrationPlan& plan = request.plan();
  if (plan.gpu_ids().empty() || plan.live() != plan.cold_reason().empty() ||
      plan.vgpu_metadata().size() > kMaxMetadataBytes) {
    return Invalid("the plan is missing or damaged; pass on what ExportAllocation gave, unchanged");
  }
  RETURN_IF_ERROR(ValidateText("plan.cold_reason", plan.cold_reason()));
  v1::AllocateRequest allocate;
  allocate.set_allocation_id(IdOf(request));
  allocate.set_tenant(plan.tenant());
  *allocate.mutable_labels() = plan.labels();
  if (plan.has_gpus()) *allocate.mutable_gpus() = plan.gpus();
  if (plan.has_mig()) *allocate.mutable_mig() = plan.mig();
  if (plan.has_vgpu()) *allocate.mutable_vgpu() = plan.vgpu();
  *allocate.mutable_nics() = plan.nics();
  allocate.set_exclusive_switches(plan.exclusive_switches());
  allocate.set_container(plan.container());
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
