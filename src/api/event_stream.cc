#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <grpcpp/server_context.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/text.h"
#include "host_service.h"
#include "requests.h"
#include "responses.h"

namespace gpupart {
namespace {

constexpr int kEventsPerRead = 100;
constexpr int kMostEventTypes = 64;
// How soon an idle watcher notices that its client, its role or the daemon is going.
constexpr Milliseconds kWatchPatience(200);

// The stream, the sequence number and the event's time. The time tells a restored copy of a state
// file, which numbers its later events anew, from the file itself.
std::string CursorOf(const Store& store, const Event& event) {
  return absl::StrCat(store.event_stream(), ".", event.sequence, ".", event.unix_ms);
}

// It lacks the time if there is no such event, or none any more.
absl::StatusOr<std::string> CursorAt(Store& store, uint64_t sequence) {
  if (sequence > 0) {
    ASSIGN_OR_RETURN(const std::vector<Event> kept,
                     store.EventsAfter(sequence - 1, 1, Milliseconds(0)));
    if (kept.at(0).sequence == sequence) return CursorOf(store, kept[0]);
  }
  return absl::StrCat(store.event_stream(), ".", sequence, ".");
}

absl::StatusOr<uint64_t> ResumeAt(Store& store, const std::string& cursor) {
  const std::vector<std::string> parts = absl::StrSplit(cursor, absl::MaxSplits('.', 2));
  uint64_t sequence = 0;
  if (parts.size() != 3 || !absl::SimpleAtoi(parts[1], &sequence)) {
    return Invalid("after_cursor is ", Quote(cursor),
                   "; give the cursor of an event as it was received");
  }
  if (parts[0] == store.event_stream() && sequence <= store.LastEvent()) {
    ASSIGN_OR_RETURN(const std::string own, CursorAt(store, sequence));
    // One that is no longer kept shows in `missed`.
    if (own.ends_with('.') || own == cursor) return sequence;
  }
  return Error(Reason::kEventStreamChanged,
               "the state file was replaced after that event; list the allocations afresh, and "
               "watch from after_sequence 0");
}

// The sequence number after which the watch begins.
absl::StatusOr<uint64_t> StartOfWatch(Store& store, const v1::WatchEventsRequest& request) {
  if (!request.after_cursor().empty()) return ResumeAt(store, request.after_cursor());
  const uint64_t newest = store.LastEvent();
  if (!request.has_after_sequence()) return newest;
  if (request.after_sequence() <= newest) return request.after_sequence();
  return Invalid("after_sequence is ", request.after_sequence(), " but the newest event is ",
                 newest, "; if the state directory was replaced, start again from 0");
}

// What is empty lets everything through.
struct EventFilter {
  std::string allocation_id;
  std::string tenant;
  std::set<std::string> types;
  std::optional<PciAddress> address;
  std::optional<PartIdentity> part;

  bool IsAbout(const EventDevice& device) const {
    if (address) return device.address == *address;
    return (!part->uuid.empty() && device.uuid == part->uuid) ||
           (!part->serial.empty() && device.serial == part->serial);
  }

  bool Passes(const Event& event) const {
    return (allocation_id.empty() || allocation_id == event.allocation_id) &&
           (tenant.empty() || tenant == event.tenant) &&
           (types.empty() || types.contains(event.type)) &&
           ((!address && !part) || std::ranges::count(event.addresses, address) > 0 ||
            std::ranges::any_of(event.devices,
                                [&](const EventDevice& each) { return IsAbout(each); }));
  }
};

absl::StatusOr<EventFilter> ParseFilter(const KnownParts& parts,
                                        const v1::WatchEventsRequest& request) {
  EventFilter filter{request.allocation_id(), request.tenant()};
  if (!filter.allocation_id.empty()) RETURN_IF_ERROR(ValidateId(filter.allocation_id));
  RETURN_IF_ERROR(ValidateText("tenant", filter.tenant));
  if (request.types_size() > kMostEventTypes)
    return Invalid(request.types_size(), " types of event are too many; name at most ",
                   kMostEventTypes);
  for (const std::string& type : request.types()) {
    if (type.empty() || type.size() > kMaxIdLength || !std::ranges::all_of(type, [](char letter) {
          return absl::ascii_isalnum(letter) || letter == '_';
        }))
      return Invalid(Quote(type), " is not a type of event; use one such as READY or DEVICE_FAULT");
    filter.types.insert(absl::AsciiStrToUpper(type));
  }
  RETURN_IF_ERROR(ValidateText("device", request.device()));
  if (const absl::StatusOr<PciAddress> address = PciAddress::Parse(request.device());
      address.ok()) {
    filter.address = *address;
  } else if (!request.device().empty()) {
    ASSIGN_OR_RETURN(const std::vector<KnownPart> named, parts.Find(request.device()));
    filter.part = named.front().part;
  }
  return filter;
}

}  // namespace

// Each watcher reads the store at its own pace, so a slow one holds up nothing but itself.
absl::Status StreamEvents(const Services& to, const Admission& admission,
                          grpc::ServerContext& context, const v1::WatchEventsRequest& request,
                          grpc::ServerWriter<v1::WatchEventsResponse>& stream) {
  ASSIGN_OR_RETURN(const EventFilter filter, ParseFilter(to.parts, request));
  ASSIGN_OR_RETURN(uint64_t seen, StartOfWatch(to.store, request));
  const uint64_t newest = to.store.LastEvent();
  ASSIGN_OR_RETURN(const std::string start, CursorAt(to.store, seen));
  context.AddInitialMetadata("gpupart-cursor", start);
  stream.SendInitialMetadata();

  uint64_t missed = 0;
  std::shared_ptr<const LiveOptions> checked;
  while (!context.IsCancelled() && (!request.stop_at_end() || seen < newest)) {
    RETURN_IF_ERROR(admission.Readmit(context, checked));
    ASSIGN_OR_RETURN(const std::vector<Event> events,
                     to.store.EventsAfter(seen, kEventsPerRead, kWatchPatience));
    for (const Event& event : events) {
      missed += event.sequence - std::exchange(seen, event.sequence) - 1;
      if (!filter.Passes(event)) continue;
      RETURN_IF_ERROR(admission.Readmit(context, checked));
      v1::WatchEventsResponse response;
      *response.mutable_event() = DescribeEvent(event);
      response.set_missed(std::exchange(missed, 0));
      response.set_cursor(CursorOf(to.store, event));
      response.set_stream_id(to.store.event_stream());
      if (!stream.Write(response)) return absl::OkStatus();
    }
  }
  return absl::OkStatus();
}

}  // namespace gpupart
