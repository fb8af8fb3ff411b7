#include "gpupart/store/database.h"

#include <absl/strings/numbers.h>
#include <sqlite3.h>

namespace gpupart {
namespace {

// Enough to outlast an operator's read with the sqlite3 shell.
constexpr int kBusyTimeoutMs = 5000;

}  // namespace

void Database::Closer::operator()(sqlite3* connection) const { sqlite3_close_v2(connection); }
void Database::Closer::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

absl::Status Database::LastError() const {
  const int code = sqlite3_errcode(connection_.get());
  const bool disk = code == SQLITE_FULL || code == SQLITE_IOERR || code == SQLITE_READONLY ||
                    code == SQLITE_CANTOPEN || code == SQLITE_BUSY;
  return Error(disk ? Reason::kStateUnwritable : Reason::kStateUnreadable,
               sqlite3_errmsg(connection_.get()));
}

absl::StatusOr<Database> Database::Open(const std::string& path) {
  sqlite3* connection = nullptr;
  const int code = sqlite3_open_v2(path.c_str(), &connection, SQLITE_OPEN_READWRITE, nullptr);
  Database database;
  database.connection_.reset(connection);
  if (code != SQLITE_OK) return database.LastError();
  sqlite3_busy_timeout(connection, kBusyTimeoutMs);
  return database;
}

absl::StatusOr<Database::Rows> Database::Query(const std::string& sql,
                                               const std::vector<Value>& parameters) {
  auto& cached = statements_[sql];
  if (!cached) {
    sqlite3_stmt* prepared = nullptr;
    if (sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &prepared, nullptr) != SQLITE_OK) {
      return LastError();
    }
    cached.reset(prepared);
  }
  sqlite3_stmt* statement = cached.get();
  int index = 0;
  for (const Value& value : parameters) {
    if (const auto* text = std::get_if<std::string>(&value)) {
      sqlite3_bind_text64(statement, ++index, text->data(), text->size(), nullptr, SQLITE_UTF8);
    } else if (const auto* blob = std::get_if<Blob>(&value)) {
      sqlite3_bind_blob64(statement, ++index, blob->bytes.data(), blob->bytes.size(), nullptr);
    } else {
      sqlite3_bind_int64(statement, ++index, std::get<int64_t>(value));
    }
  }

  Rows rows;
  int code = SQLITE_OK;
  while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
    std::vector<std::string>& row = rows.emplace_back();
    for (int column = 0; column < sqlite3_column_count(statement); ++column) {
      const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement, column));
      row.emplace_back(bytes != nullptr ? bytes : "", sqlite3_column_bytes(statement, column));
    }
  }
  const absl::Status status = code == SQLITE_DONE ? absl::OkStatus() : LastError();
  sqlite3_reset(statement);
  sqlite3_clear_bindings(statement);
  RETURN_IF_ERROR(status);
  return rows;
}

absl::StatusOr<int64_t> Database::Number(const std::string& sql) {
  ASSIGN_OR_RETURN(const Rows rows, Query(sql));
  int64_t number = 0;
  return !rows.empty() && absl::SimpleAtoi(rows[0][0], &number) ? number : 0;
}

absl::Status Database::RunScript(const std::string& sql) {
  const int code = sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr);
  return code == SQLITE_OK ? absl::OkStatus() : LastError();
}

}  // namespace gpupart
