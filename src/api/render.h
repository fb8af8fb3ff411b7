#pragma once

#include <string>

#include "gpupart/api/server.h"
#include "gpupart/v1/host_service.pb.h"

namespace gpupart {

// RenderGuest. An allocation that no longer fits the host is refused, since its addresses may now
// be another tenant's.
absl::StatusOr<std::string> Render(const Host& host, const GuestOptions& options,
                                   const v1::RenderGuestRequest& request);

}  // namespace gpupart
