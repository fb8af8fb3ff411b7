#include "gpupart/cli/session.h"

#include <absl/time/clock.h>

#include "gpupart/cli/json.h"
#include "gpupart/client/errors.h"

namespace gpupart::cli {

std::string SimulatedNote(const v1::Host& host) {
  return absl::StrCat("note: ", host.name(), " is a simulated host");
}

Session::Session(Endpoint endpoint, std::optional<absl::Duration> timeout, Console& console)
    : connection_(std::move(endpoint)), start_(absl::Now()), console_(console) {
  if (timeout) deadline_ = start_ + *timeout;
}

bool Session::Expired(absl::Duration default_limit) const {
  return absl::Now() >= deadline_.value_or(start_ + default_limit);
}

absl::Time Session::Deadline(absl::Duration default_limit) const {
  return deadline_.value_or(absl::Now() + default_limit);
}

absl::StatusOr<v1::Host> Session::GetHost() {
  ASSIGN_OR_RETURN(const v1::GetHostResponse response, ReadQuietly(v1::GetHostRequest()));
  if (!greeted_ && response.host().simulated()) console_.Note(SimulatedNote(response.host()));
  greeted_ = true;
  return response.host();
}

absl::Status Session::Greet() { return greeted_ ? absl::OkStatus() : GetHost().status(); }

std::function<void()> Session::Progress(const std::string& activity) {
  return [this, activity, start = absl::Now()] {
    const absl::Duration elapsed = absl::Now() - start;
    if (elapsed >= kProgressDelay) console_.Progress(activity, elapsed);
  };
}

absl::Status Session::OutcomeUnknown(const absl::Status& status) const {
  return OutcomeUnknownError(
      status.code(),
      absl::StrCat(
          "the outcome is unknown: ",
          absl::IsDeadlineExceeded(status) ? "the time limit passed" : "the call broke off",
          " before gpupartd at ", endpoint().ToString(),
          " answered. Repeating the command is safe, and gives the result"));
}

absl::Status Session::WatchEvents(const v1::WatchEventsRequest& request,
                                  const Connection::EventHandler& on_event) {
  RETURN_IF_ERROR(Greet());
  // No default limit: the stream goes only as fast as its reader, which may be a pager.
  return connection_.WatchEvents(request, Deadline(absl::InfiniteDuration()), on_event);
}

Outcome Session::Reply(const google::protobuf::Message& response, std::string text,
                       ExitCode exit_code) {
  if (console_.json()) {
    ASSIGN_OR_RETURN(text, MessageJson(response));
  }
  console_.Print(text);
  return exit_code;
}

}  // namespace gpupart::cli
