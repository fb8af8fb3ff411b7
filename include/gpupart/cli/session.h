#pragma once

#include <absl/time/time.h>

#include <optional>
#include <string>

#include "gpupart/cli/arguments.h"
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

  // Gives no notice of a simulated host, for a caller that shows it in its own way.
  absl::StatusOr<v1::GetHostResponse> GetHostQuietly();
  absl::StatusOr<v1::Host> GetHost();

  // A call that changes nothing.
  template <typename Response>
  absl::StatusOr<Response> Read(const google::protobuf::Message& request) {
    RETURN_IF_ERROR(Greet());
    return ReadQuietly<Response>(request);
  }

  // The same as one call alone, with no notice of a simulated host.
  template <typename Response>
  absl::StatusOr<Response> ReadQuietly(const google::protobuf::Message& request) {
    Response response;
    RETURN_IF_ERROR(ReadInto(request, response));
    return response;
  }

  // A call that changes the host; `activity` is its progress text. If it may have reached the
  // daemon but got no answer, the error is an OutcomeUnknownError.
  template <typename Response>
  absl::StatusOr<Response> Change(const google::protobuf::Message& request,
                                  const std::string& activity) {
    Response response;
    RETURN_IF_ERROR(ChangeInto(request, response, activity));
    return response;
  }

  absl::Status WatchEvents(const v1::WatchEventsRequest& request,
                           const Connection::EventHandler& on_event);

 private:
  absl::Status Greet();
  absl::Time Deadline(absl::Duration default_limit) const;
  absl::Status ReadInto(const google::protobuf::Message& request,
                        google::protobuf::Message& response);
  absl::Status ChangeInto(const google::protobuf::Message& request,
                          google::protobuf::Message& response, const std::string& activity);
  absl::Status CallWithProgress(const google::protobuf::Message& request,
                                google::protobuf::Message& response, absl::Duration default_limit,
                                const std::string& activity);

  Connection connection_;
  const absl::Time start_;
  std::optional<absl::Time> deadline_;
  Console& console_;
  bool greeted_ = false;
};

}  // namespace gpupart::cli
