#include "requests.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "gpupart/api/server.h"
#include "gpupart/base/text.h"

namespace gpupart {
namespace {

constexpr uint32_t kMostNicsPerGpu = 8;
constexpr int64_t kLongestTtlSeconds = int64_t{365} * 24 * 3600;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return Error(Reason::kInvalidRequest, parts...);
}

template <typename Request>
absl::StatusOr<AllocationRequest> Begin(const Request& request, AllocationRequest::Call call) {
  RETURN_IF_ERROR(ValidateId(request.allocation_id()));
  RETURN_IF_ERROR(ValidateText("tenant", request.tenant()));
  return AllocationRequest{call, request.tenant()};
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
  const char* problem = id.empty()                                    ? "is empty"
                        : id.size() > kMaxIdLength                    ? "is too long"
                        : !absl::ascii_isalnum(id[0])                 ? "starts wrongly"
                        : !std::all_of(id.begin(), id.end(), allowed) ? "has other characters"
                                                                      : nullptr;
  if (problem == nullptr) return absl::OkStatus();
  return Invalid("allocation_id ", Quote(id), " ", problem, "; use 1 to ", kMaxIdLength,
                 " letters, digits and . _ : - starting with a letter or digit");
}

absl::Status ValidateText(const char* field, const std::string& text) {
  if (text.size() <= kMaxTextBytes && Printable(text) == text) return absl::OkStatus();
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

absl::StatusOr<AllocationRequest> ParseRequest(const v1::AllocateRequest& request) {
  ASSIGN_OR_RETURN(AllocationRequest parsed, Begin(request, AllocationRequest::Call::kAllocate));
  if (request.has_mig() || request.has_vgpu()) {
    return Error(Reason::kUnsupported, "this release hands out whole GPUs only; ask with gpus");
  }
  if (!request.has_gpus()) {
    return Invalid("the request asks for nothing; add, for instance, gpus: {count: 1}");
  }
  ASSIGN_OR_RETURN(parsed.gpus, ParseGpus(request.gpus()));
  parsed.nics_per_gpu = request.nics().per_gpu();
  if (parsed.nics_per_gpu > kMostNicsPerGpu) {
    return Invalid("nics.per_gpu is ", parsed.nics_per_gpu, "; ask for at most ", kMostNicsPerGpu);
  }
  parsed.exclusive_switches = request.exclusive_switches();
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
  if (request.has_generation()) parsed.generation = request.generation();
  return parsed;
}

absl::StatusOr<std::optional<PciAddress>> ParseCordonTarget(const std::string& address, bool host) {
  if (host) return std::nullopt;
  if (address.empty()) return Invalid("there is no target; give a GPU's address, or set host");
  ASSIGN_OR_RETURN(const PciAddress gpu, PciAddress::Parse(address));
  return gpu;
}

}  // namespace gpupart
