#pragma once

#include <string>
#include <vector>

#include "gpupart/base/status.h"

namespace gpupart {

// Scripts depend on these numbers: add new ones, and change none.
enum class ExitCode {
  kOk = 0,
  kOther = 1,
  kUsage = 2,
  kNotFound = 3,
  kConflict = 4,
  kNoCapacity = 5,
  kFailedPrecondition = 6,
  kUnavailable = 7,
  kHardwareFailed = 8,
  kPermissionDenied = 9,
  kOutcomeUnknown = 10,
  kCheckFailed = 11,
  kQuarantined = 12,
  kTimedOut = 13,
};

struct ExitCodeMeaning {
  ExitCode code;
  std::string meaning;
};

// Every exit code, in order.
std::vector<ExitCodeMeaning> ExitCodeMeanings();

ExitCode ExitCodeOf(const absl::Status& status);

// An error with a reason that is kept as text, since a newer daemon has some that `Reason` lacks.
absl::Status NamedError(absl::StatusCode code, absl::string_view reason, absl::string_view message);

// The same error with another message.
absl::Status Reworded(const absl::Status& status, absl::string_view message);

// The reason of an error made by NamedError or by Error.
std::string ReasonText(const absl::Status& status);
inline bool HasReason(const absl::Status& status, Reason reason) {
  return !status.ok() && ReasonText(status) == ReasonName(reason);
}

// Notes which daemon of a hosts file an error is from. HostOf is empty without that note.
absl::Status WithHost(absl::Status status, absl::string_view address);
std::string HostOf(const absl::Status& status);

// The errors that arise in the client.
absl::Status UsageError(absl::string_view message);
absl::Status FileError(absl::string_view message);
absl::Status UnreachableError(absl::string_view message);
absl::Status TimedOutError(absl::string_view message);
absl::Status OutcomeUnknownError(absl::StatusCode code, absl::string_view message);

// Whether it is an UnreachableError or a TimedOutError.
bool IsUnanswered(const absl::Status& status);

// Whether the same call may succeed shortly, with no help from an operator.
bool IsTransient(const absl::Status& status);

}  // namespace gpupart
