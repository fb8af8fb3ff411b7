#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/host/terms.h"
#include "gpupart/v1/host_service.pb.h"

// Validates requests and turns them into the daemon's own types. Needs no knowledge of the host.
namespace gpupart {

using AddressList = google::protobuf::RepeatedPtrField<std::string>;

absl::Status ValidateId(const std::string& id);

// Free text that will be stored and shown, such as a tenant's name.
absl::Status ValidateText(const char* field, const std::string& text);

// Sorted. The same function twice is refused, however it is spelt.
absl::StatusOr<std::vector<PciAddress>> ParseAddresses(const AddressList& texts);

// These validate the allocation id too.
absl::StatusOr<AllocationRequest> ParseRequest(const v1::AllocateRequest& request);
absl::StatusOr<AllocationRequest> ParseRequest(const v1::ActivatePartitionRequest& request);
absl::StatusOr<AllocationRequest> ParseRequest(const v1::AdoptRequest& request);

// The target of Cordon or Uncordon: a GPU, or nothing for the host.
absl::StatusOr<std::optional<PciAddress>> ParseCordonTarget(const std::string& address, bool host);

}  // namespace gpupart
