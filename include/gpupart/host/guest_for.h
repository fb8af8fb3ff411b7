#pragma once

#include <absl/status/statusor.h>

#include "gpupart/core/records.h"
#include "gpupart/guest/guest.h"
#include "gpupart/resources/gpu/identity.h"

namespace gpupart {

// The allocation as the guest module takes it, without a driver version or packages. It refers to
// the topology of `parts`, which must outlive it. An allocation that is ending or no longer fits
// the host is refused, since its addresses may now be another tenant's, and so is a slice that is
// not ready.
absl::StatusOr<Guest> GuestFor(const Allocation& record, const Parts& parts);

}  // namespace gpupart
