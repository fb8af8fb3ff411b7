#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include "gpupart/base/text.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/wording.h"

namespace gpupart::cli {
namespace {

constexpr absl::Duration kReconnectInterval = absl::Milliseconds(500);

// Fixed widths, since the lines are printed as they come.
std::string RenderEvent(const v1::Event& event) {
  std::string line =
      absl::StrFormat("%4d  %s  %-7s  %-20s  ", event.sequence(), TimeWords(event.time()),
                      Words(event.severity()), event.type());
  if (!event.allocation_id().empty()) absl::StrAppend(&line, event.allocation_id(), ": ");
  line += event.message() + ActionWords(event.recommended_action());
  if (!event.requested_by().empty()) absl::StrAppend(&line, " [", event.requested_by(), "]");
  return Printable(line) + "\n";
}

absl::Status PrintEvent(const v1::WatchEventsResponse& response, Console& console) {
  if (response.missed() > 0) {
    console.Note(absl::StrCat("note: missed ", Count(response.missed(), "event"), " before number ",
                              response.event().sequence(), "; the daemon keeps only the newest"));
  }
  if (console.json()) {
    ASSIGN_OR_RETURN(const std::string line, MessageJson(response, JsonLayout::kOneLine));
    console.Print(line);
  } else {
    console.Print(RenderEvent(response.event()));
  }
  return console.output_status();
}

// Returns once the daemon answers again, or with the error that ends the command.
absl::Status Reconnect(Session& session) {
  const absl::Time start = absl::Now();
  while (!session.Expired()) {
    session.console().Progress("Lost gpupartd; reconnecting", absl::Now() - start);
    absl::SleepFor(kReconnectInterval);
    const absl::Status status = session.GetHost().status();
    if (status.ok() && !session.console().json()) session.console().Note("Reconnected");
    if (!IsTransient(status)) return status;
  }
  return TimedOutError("stopped following events, since the time limit has passed");
}

}  // namespace

Outcome RunEvents(const Arguments& arguments, Session& session) {
  // A wrong address fails here, even when following.
  RETURN_IF_ERROR(session.GetHost().status());
  v1::WatchEventsRequest request;
  request.set_stop_at_end(!arguments.follow);
  request.set_after_sequence(arguments.after_sequence.value_or(0));
  request.set_allocation_id(arguments.allocation_id);
  request.set_tenant(arguments.tenant);
  request.set_device(arguments.gpu);
  request.mutable_types()->Assign(arguments.event_types.begin(), arguments.event_types.end());
  while (true) {
    v1::WatchEventsRequest next = request;
    const absl::Status status =
        session.WatchEvents(request, [&](const v1::WatchEventsResponse& response) {
          next.set_after_sequence(response.event().sequence());
          next.set_after_cursor(response.cursor());
          return PrintEvent(response, session.console());
        });
    request = next;
    if (!status.ok() && !(arguments.follow && IsTransient(status))) return status;
    if (!arguments.follow) return ExitCode::kOk;
    RETURN_IF_ERROR(Reconnect(session));
  }
}

}  // namespace gpupart::cli
