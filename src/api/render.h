#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "gpupart/api/server.h"
#include "gpupart/core/ledger.h"
#include "gpupart/host/observer.h"
#include "gpupart/v1/host_service.pb.h"

namespace gpupart {

// RenderGuest. An allocation that no longer fits the host is refused, since its addresses may now
// be another tenant's.
absl::StatusOr<std::string> Render(const Ledger& ledger, const Observer& observer,
                                   const GuestOptions& options,
                                   const v1::RenderGuestRequest& request);

}  // namespace gpupart
