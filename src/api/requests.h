#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/core/records.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/migration.h"
#include "gpupart/host/terms.h"
#include "gpupart/v1/host_service.pb.h"

// Validates requests and turns them into the daemon's own types. Needs no knowledge of the host.
namespace gpupart {

using AddressList = google::protobuf::RepeatedPtrField<std::string>;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return Error(Reason::kInvalidRequest, parts...);
}

absl::Status ValidateId(const std::string& id);

// Free text that will be stored and shown, such as a tenant's name.
absl::Status ValidateText(const char* field, const std::string& text);

// Sorted. The same function twice is refused, however it is spelt.
absl::StatusOr<std::vector<PciAddress>> ParseAddresses(const AddressList& texts);

absl::StatusOr<LabelMap> ParseLabels(const google::protobuf::Map<std::string, std::string>& labels);

// These validate the allocation id too.
absl::StatusOr<AllocationRequest> ParseRequest(const v1::AllocateRequest& request);
absl::StatusOr<AllocationRequest> ParseRequest(const v1::ActivatePartitionRequest& request);
absl::StatusOr<AllocationRequest> ParseRequest(const v1::AdoptRequest& request);
absl::StatusOr<AllocationUpdate> ParseRequest(const v1::UpdateAllocationRequest& request);
absl::StatusOr<ResizeOptions> ParseRequest(const v1::ResizeRequest& request);

// The target of Cordon or Uncordon: a GPU, or nothing for the host.
absl::StatusOr<std::optional<PciAddress>> ParseCordonTarget(const std::string& address, bool host);

// The plan has been in the caller's hands, so it is validated like any request.
absl::StatusOr<Import> ParseImport(const v1::ImportAllocationRequest& request);

// The one that it names, or else the plan's.
inline const std::string& IdOf(const v1::ImportAllocationRequest& request) {
  return request.allocation_id().empty() ? request.plan().allocation_id() : request.allocation_id();
}

}  // namespace gpupart
