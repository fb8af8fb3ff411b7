#pragma once

#include <absl/status/statusor.h>

#include "gpupart/core/records.h"
#include "gpupart/host/migration.h"
#include "gpupart/v1/host_service.pb.h"

// Turns a migration plan into its message, and back.
namespace gpupart {

v1::MigrationPlan DescribePlan(const Allocation& record, const MigrationTerms& terms);

// The plan has been in the caller's hands, so it is validated like any request.
absl::StatusOr<Import> ParseImport(const v1::ImportAllocationRequest& request);

}  // namespace gpupart
