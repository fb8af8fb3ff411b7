#include "gpupart/cli/session.h"

#include <absl/time/clock.h>

#include "gpupart/client/errors.h"

namespace gpupart::cli {
namespace {

using google::protobuf::Message;

}  // namespace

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

absl::StatusOr<v1::GetHostResponse> Session::GetHostQuietly() {
  return ReadQuietly<v1::GetHostResponse>(v1::GetHostRequest());
}

absl::StatusOr<v1::Host> Session::GetHost() {
  ASSIGN_OR_RETURN(const v1::GetHostResponse response, GetHostQuietly());
  if (!greeted_ && response.host().simulated()) console_.Note(SimulatedNote(response.host()));
  greeted_ = true;
  return response.host();
}

absl::Status Session::Greet() { return greeted_ ? absl::OkStatus() : GetHost().status(); }

absl::Status Session::CallWithProgress(const Message& request, Message& response,
                                       absl::Duration default_limit, const std::string& activity) {
  const absl::Time start = absl::Now();
  return connection_.Call(request, response, Deadline(default_limit), [&] {
    const absl::Duration elapsed = absl::Now() - start;
    if (elapsed >= kProgressDelay) console_.Progress(activity, elapsed);
  });
}

absl::Status Session::ReadInto(const Message& request, Message& response) {
  return CallWithProgress(request, response, kReadLimit, "Waiting for gpupartd to answer");
}

absl::Status Session::ChangeInto(const Message& request, Message& response,
                                 const std::string& activity) {
  // A daemon that cannot be reached fails here, where it is certain that nothing has changed.
  RETURN_IF_ERROR(Greet());
  const absl::Status status = CallWithProgress(request, response, kChangeLimit, activity);
  if (!IsUnanswered(status)) return status;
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

}  // namespace gpupart::cli
