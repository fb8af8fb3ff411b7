#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "gpupart/base/status.h"

struct sqlite3;
struct sqlite3_stmt;

namespace gpupart {

// One SQLite connection, for one thread at a time. Errors carry SQLite's own words.
class Database {
 public:
  struct Blob {
    std::string bytes;
  };
  using Value = std::variant<int64_t, std::string, Blob>;
  using Rows = std::vector<std::vector<std::string>>;

  // The file must exist.
  static absl::StatusOr<Database> Open(const std::string& path);

  // Runs one statement with its ? parameters, and returns the result as text.
  absl::StatusOr<Rows> Query(const std::string& sql, const std::vector<Value>& parameters = {});
  absl::Status Run(const std::string& sql, const std::vector<Value>& parameters = {}) {
    return Query(sql, parameters).status();
  }
  // The first column of the first row; 0 if there is none.
  absl::StatusOr<int64_t> Number(const std::string& sql);
  // Runs several statements that have no parameters.
  absl::Status RunScript(const std::string& sql);

  // Commits what `body` did if it returns OK, and otherwise none of it.
  template <typename Body>
  absl::Status InTransaction(const Body& body) {
    RETURN_IF_ERROR(Run("BEGIN IMMEDIATE"));
    absl::Status status = body();
    if (status.ok()) status = Run("COMMIT");
    if (!status.ok()) Run("ROLLBACK").IgnoreError();
    return status;
  }

 private:
  struct Closer {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  absl::Status LastError() const;

  std::unique_ptr<sqlite3, Closer> connection_;
  std::map<std::string, std::unique_ptr<sqlite3_stmt, Closer>> statements_;
};

}  // namespace gpupart
