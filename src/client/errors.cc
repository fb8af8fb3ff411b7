#include "gpupart/client/errors.h"

#include <absl/strings/cord.h>

#include <map>

namespace gpupart {
namespace {

using Code = absl::StatusCode;

constexpr char kReasonPayload[] = "gpupart/reason-text";
constexpr char kHostPayload[] = "gpupart/host";

constexpr char kUnreachable[] = "DAEMON_UNREACHABLE";
constexpr char kTimedOut[] = "TIMED_OUT";
constexpr char kOutcomeUnknown[] = "OUTCOME_UNKNOWN";

}  // namespace

std::vector<ExitCodeMeaning> ExitCodeMeanings() {
  return {
      {ExitCode::kOk, "Success"},
      {ExitCode::kOther, "Any other failure, such as a file that cannot be written"},
      {ExitCode::kUsage, "Bad usage, or a request that the daemon finds malformed"},
      {ExitCode::kNotFound, "No such allocation or domain"},
      {ExitCode::kConflict, "The id is taken or being released, or the generation is stale"},
      {ExitCode::kNoCapacity, "No capacity now"},
      {ExitCode::kFailedPrecondition, "The host cannot do this as it is, or a device is in use"},
      {ExitCode::kUnavailable, "The daemon or something it needs is down or busy; try again"},
      {ExitCode::kHardwareFailed, "The hardware failed"},
      {ExitCode::kPermissionDenied, "Permission denied"},
      {ExitCode::kOutcomeUnknown, "A change got no answer; repeat the command to learn its result"},
      {ExitCode::kCheckFailed, "A check failed"},
      {ExitCode::kQuarantined, "Released, but devices were left quarantined"},
      {ExitCode::kTimedOut, "The time limit passed, and nothing was changed"},
  };
}

ExitCode ExitCodeOf(const absl::Status& status) {
  if (status.ok()) return ExitCode::kOk;
  const std::string reason = ReasonText(status);
  if (reason == kOutcomeUnknown) return ExitCode::kOutcomeUnknown;
  // It shares its status code with failures of the hardware.
  if (reason == ReasonName(Reason::kInternal)) return ExitCode::kOther;
  const std::map<Code, ExitCode> exit_codes = {
      {Code::kInvalidArgument, ExitCode::kUsage},
      {Code::kNotFound, ExitCode::kNotFound},
      {Code::kAlreadyExists, ExitCode::kConflict},
      {Code::kAborted, ExitCode::kConflict},
      {Code::kResourceExhausted, ExitCode::kNoCapacity},
      {Code::kFailedPrecondition, ExitCode::kFailedPrecondition},
      {Code::kUnavailable, ExitCode::kUnavailable},
      {Code::kInternal, ExitCode::kHardwareFailed},
      {Code::kPermissionDenied, ExitCode::kPermissionDenied},
      {Code::kUnauthenticated, ExitCode::kPermissionDenied},
      {Code::kDeadlineExceeded, ExitCode::kTimedOut}};
  return exit_codes.contains(status.code()) ? exit_codes.at(status.code()) : ExitCode::kOther;
}

absl::Status NamedError(Code code, absl::string_view reason, absl::string_view message) {
  absl::Status status(code, message);
  status.SetPayload(kReasonPayload, absl::Cord(reason));
  return status;
}

absl::Status Reworded(const absl::Status& status, absl::string_view message) {
  absl::Status reworded(status.code(), message);
  status.ForEachPayload(
      [&](absl::string_view name, const absl::Cord& value) { reworded.SetPayload(name, value); });
  return reworded;
}

std::string ReasonText(const absl::Status& status) {
  const auto text = status.GetPayload(kReasonPayload);
  return text ? std::string(*text) : ReasonName(ReasonOf(status));
}

absl::Status WithHost(absl::Status status, absl::string_view address) {
  status.SetPayload(kHostPayload, absl::Cord(address));
  return status;
}

std::string HostOf(const absl::Status& status) {
  return std::string(status.GetPayload(kHostPayload).value_or(absl::Cord()));
}

absl::Status UsageError(absl::string_view message) {
  return NamedError(Code::kInvalidArgument, "BAD_USAGE", message);
}

absl::Status FileError(absl::string_view message) {
  return NamedError(Code::kUnknown, "FILE_ERROR", message);
}

absl::Status UnreachableError(absl::string_view message) {
  return NamedError(Code::kUnavailable, kUnreachable, message);
}

absl::Status TimedOutError(absl::string_view message) {
  return NamedError(Code::kDeadlineExceeded, kTimedOut, message);
}

absl::Status OutcomeUnknownError(Code code, absl::string_view message) {
  return NamedError(code, kOutcomeUnknown, message);
}

bool IsUnanswered(const absl::Status& status) {
  const std::string reason = ReasonText(status);
  return reason == kUnreachable || reason == kTimedOut;
}

bool IsTransient(const absl::Status& status) {
  const ExitCode code = ExitCodeOf(status);
  return code == ExitCode::kUnavailable || code == ExitCode::kTimedOut;
}

}  // namespace gpupart
