#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "gpupart/base/clock.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "host_service.h"
#include "requests.h"

namespace gpupart {
namespace {

absl::StatusOr<uint64_t> ResumeAt(Store& store, const std::string& cursor) {
  const std::vector<std::string> parts = absl::StrSplit(cursor, absl::MaxSplits('.', 2));
  uint64_t sequence = 0;
  if (parts.size() != 3 || !absl::SimpleAtoi(parts[1], &sequence) || sequence == 0) {
    return Invalid("after_cursor is ", Quote(cursor),
                   "; give the cursor of an event as it was received");
  }
  if (parts[0] == store.event_stream() && sequence <= store.LastEvent()) {
    ASSIGN_OR_RETURN(const std::vector<Event> kept,
                     store.EventsAfter(sequence - 1, 1, Milliseconds(0)));
    // One that is no longer kept shows in `missed`.
    if (kept.at(0).sequence != sequence || CursorOf(store, kept[0]) == cursor) return sequence;
  }
  return Error(Reason::kEventStreamChanged,
               "the state file was replaced after that event; list the allocations afresh, and "
               "watch from after_sequence 0");
}

}  // namespace

std::string CursorOf(const Store& store, const Event& event) {
  return absl::StrCat(store.event_stream(), ".", event.sequence, ".", event.unix_ms);
}

absl::StatusOr<uint64_t> StartOfWatch(Store& store, const v1::WatchEventsRequest& request) {
  if (!request.after_cursor().empty()) return ResumeAt(store, request.after_cursor());
  const uint64_t newest = store.LastEvent();
  if (!request.has_after_sequence()) return newest;
  if (request.after_sequence() <= newest) return request.after_sequence();
  return Invalid("after_sequence is ", request.after_sequence(), " but the newest event is ",
                 newest, "; if the state directory was replaced, start again from 0");
}

}  // namespace gpupart
