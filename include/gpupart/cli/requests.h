#pragma once

#include "gpupart/cli/arguments.h"
#include "gpupart/client/endpoint.h"
#include "gpupart/v1/host_service.pb.h"

// The requests that make and change allocations, from the options and the files that they name.
namespace gpupart::cli {

void SetDuration(absl::Duration duration, google::protobuf::Duration& target);

absl::StatusOr<v1::AllocateRequest> MakeAllocateRequest(const Arguments& arguments,
                                                        const Endpoint& endpoint);

absl::StatusOr<v1::ImportAllocationRequest> MakeImportRequest(const Arguments& arguments,
                                                              const Endpoint& endpoint);

v1::PassOptions MakePassOptions(const Arguments& arguments);
absl::StatusOr<v1::RenderGuestRequest> MakeRenderRequest(const Arguments& arguments);
absl::StatusOr<v1::AdoptRequest> MakeAdoptRequest(const Arguments& arguments);
absl::StatusOr<v1::ResizeRequest> MakeResizeRequest(const Arguments& arguments);
absl::StatusOr<v1::UpdateAllocationRequest> MakeUpdateRequest(const Arguments& arguments);

}  // namespace gpupart::cli
