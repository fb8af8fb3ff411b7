#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <functional>
#include <string>
#include <vector>

#include "gpupart/store/database.h"

namespace gpupart {

struct Migration {
  using Code = std::function<absl::Status(Database&)>;
  std::string sql;
  // Runs after the SQL, if there is any.
  Code code;
};

// Entry N turns a file of format version N into version N + 1; the first builds it from nothing.
// Released entries never change.
// Formats 1 to 3 held JSON. `convert_json` must rewrite the tables json_records, json_warm and
// notes as records, and the events in place; only the modules above know those messages.
std::vector<Migration> SchemaMigrations(const Migration::Code& convert_json);

// Opens the state file, creating it if there is none, and brings it to the newest format in one
// transaction. A file that is damaged, empty, another program's or from a newer release is refused
// with kStateUnreadable and left as it is.
absl::StatusOr<Database> OpenStateFile(const std::string& path,
                                       const std::vector<Migration>& migrations);

// The error for a state file that cannot be used, with the remedy.
absl::Status StateFileError(const std::string& path, const absl::Status& cause);

}  // namespace gpupart
