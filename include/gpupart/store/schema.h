#pragma once

#include <string>
#include <vector>

#include "gpupart/store/database.h"

namespace gpupart {

// Entry N turns a file of format version N into version N + 1; the first builds it from nothing.
// Released entries never change.
const std::vector<std::string>& SchemaMigrations();

// Opens the state file, creating it if there is none, and brings it to the newest format in one
// transaction. A file that is damaged, empty, another program's or from a newer release is refused
// with kStateUnreadable and left as it is.
absl::StatusOr<Database> OpenStateFile(const std::string& path,
                                       const std::vector<std::string>& migrations);

// The error for a state file that cannot be used, with the remedy.
absl::Status StateFileError(const std::string& path, const absl::Status& cause);

}  // namespace gpupart
