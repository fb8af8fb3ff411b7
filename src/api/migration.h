#pragma once

#include "gpupart/lifecycle/migration.h"
#include "gpupart/v1/host_service.pb.h"

// Turns a migration plan into its message, and back.
namespace gpupart {

v1::MigrationPlan DescribePlan(const Record& record, const MigrationTerms& terms);

// The plan has been in the caller's hands, so it is validated like any request.
absl::StatusOr<Import> ParseImport(const v1::ImportAllocationRequest& request);

}  // namespace gpupart
