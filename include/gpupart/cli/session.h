#pragma once

#include <absl/time/time.h>

#include <optional>
#include <string>

#include "gpupart/cli/arguments.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/console.h"
#include "gpupart/client/connection.h"

namespace gpupart::cli {

// The limits of one call when there is no --timeout.
inline constexpr absl::Duration kReadLimit = absl::Seconds(30);
inline constexpr absl::Duration kChangeLimit = absl::Minutes(10);

inline constexpr absl::Duration kProgressDelay = absl::Seconds(2);

std::string SimulatedNote(const v1::Host& host);

// One command's dealings with the daemon: its time limit, the progress shown while it waits, and
// the notice that the host is simulated.
class Session {
 public:
  Session(Endpoint endpoint, std::optional<absl::Duration> timeout, Console& console);

  Console& console() { return console_; }
  const Endpoint& endpoint() const { return connection_.endpoint(); }

  // Whether --timeout has passed, or without one `default_limit`.
  bool Expired(absl::Duration default_limit = absl::InfiniteDuration()) const;

  absl::StatusOr<v1::Host> GetHost();

  // A call that changes nothing.
  template <typename Request>
  absl::StatusOr<ResponseTo<Request>> Read(const Request& request) {
    RETURN_IF_ERROR(Greet());
    return ReadQuietly(request);
  }

  // The same as one call alone, with no notice of a simulated host.
  template <typename Request>
  absl::StatusOr<ResponseTo<Request>> ReadQuietly(const Request& request) {
    return connection_.Call(request, Deadline(kReadLimit),
                            Progress("Waiting for gpupartd to answer"));
  }

  // A call that changes the host; `activity` is its progress text. If it may have reached the
  // daemon but got no answer, the error is an OutcomeUnknownError.
  template <typename Request>
  absl::StatusOr<ResponseTo<Request>> Change(const Request& request, const std::string& activity) {
    // A daemon that cannot be reached fails here, where it is certain that nothing has changed.
    RETURN_IF_ERROR(Greet());
    auto answer = connection_.Call(request, Deadline(kChangeLimit), Progress(activity));
    return IsUnanswered(answer.status()) ? OutcomeUnknown(answer.status()) : answer;
  }

  absl::Status WatchEvents(const v1::WatchEventsRequest& request,
                           const Connection::EventHandler& on_event);

  // Ends a command: prints `response` with --json, and otherwise `text`, which must be printable.
  Outcome Reply(const google::protobuf::Message& response, std::string text,
                ExitCode exit_code = ExitCode::kOk);

 private:
  absl::Status Greet();
  absl::Time Deadline(absl::Duration default_limit) const;
  std::function<void()> Progress(const std::string& activity);
  absl::Status OutcomeUnknown(const absl::Status& status) const;

  Connection connection_;
  const absl::Time start_;
  std::optional<absl::Time> deadline_;
  Console& console_;
  bool greeted_ = false;
};

}  // namespace gpupart::cli
