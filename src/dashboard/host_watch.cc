#include "host_watch.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "answers.h"
#include "gpupart/base/pause.h"

namespace gpupart::dashboard {
namespace {

constexpr Milliseconds kRound(2'000);
// For what changes without an event, such as holders and error counts.
constexpr Milliseconds kLongestWithoutReading(20'000);
constexpr Milliseconds kCallPatience(15'000);
constexpr size_t kEventsKept = 50;

// The context of one call, which ends at its deadline or when the thread is asked to stop.
class Call {
 public:
  explicit Call(const std::stop_token& stop) : cancel_(stop, [this] { context_.TryCancel(); }) {
    context_.set_deadline(std::chrono::system_clock::now() + kCallPatience);
  }
  grpc::ClientContext* context() { return &context_; }

 private:
  grpc::ClientContext context_;
  std::stop_callback<std::function<void()>> cancel_;
};

}  // namespace

HostWatch::HostWatch(DashboardHost host, double phase)
    : host_(std::move(host)),
      stub_(v1::HostService::NewStub(host_.channel)),
      thread_([this, phase](const std::stop_token& stop) {
        if (Pause(std::chrono::duration_cast<Milliseconds>(kRound * phase), stop)) Run(stop);
      }) {}

Json HostWatch::Overview(Instant since) const {
  const MutexLock lock(mutex_);
  Json overview = {{"address", host_.address}, {"error", error_}};
  if (answered_) {
    overview["silentMs"] = (Clock::now() - *answered_) / Milliseconds(1);
    if (changed_ >= since) overview["summary"] = summary_;
  }
  return overview;
}

Json HostWatch::Detail() const {
  const MutexLock lock(mutex_);
  Json events = Json::array();
  for (const v1::Event& event : events_) events.push_back(ToJson(event));
  return {{"devices", ToJson(topology_)["devices"]},
          {"partitions", ToJson(partitions_)["partitions"]},
          {"partitionsError", partitions_error_},
          {"events", std::move(events)},
          {"eventsError", events_error_}};
}

Json HostWatch::Part(const PciAddress& address) const {
  if (asking_for_part_.test_and_set())
    return {{"error", "the host is still answering another question"}};
  const absl::StatusOr<Json> part = AskAboutPart(*stub_, address);
  asking_for_part_.clear();
  return part.ok() ? *part : Json{{"error", std::string(part.status().message())}};
}

void HostWatch::Run(const std::stop_token& stop) {
  Instant read_by;
  do {
    const absl::StatusOr<bool> news = ReadEvents(stop);
    // A daemon with too many watchers refuses the events, and still answers the rest.
    const bool changing = news.value_or(true);
    absl::Status status;
    if (absl::IsDeadlineExceeded(news.status())) {
      status = news.status();
    } else if (changing || Clock::now() >= read_by) {
      status = ReadState(stop);
      // Once more after a change, since its event can come a little before its effect.
      read_by = changing || !status.ok() ? Instant() : Clock::now() + kLongestWithoutReading;
    }
    if (!news.ok()) last_sequence_.reset();
    // Otherwise gRPC waits up to two minutes before it tries a host again.
    if (!status.ok()) grpc::experimental::ChannelResetConnectionBackoff(host_.channel.get());

    const MutexLock lock(mutex_);
    error_ = std::string(status.message());
    events_error_ = std::string(news.status().message());
    if (status.ok()) answered_ = Clock::now();
  } while (Pause(kRound, stop));
}

absl::Status HostWatch::ReadState(const std::stop_token& stop) {
  v1::GetHostResponse host;
  v1::GetTopologyResponse topology;
  v1::ListAllocationsResponse allocations;
  v1::ListPartitionsResponse partitions;
  RETURN_IF_ERROR(Interpret(stub_->GetHost(Call(stop).context(), {}, &host)));
  RETURN_IF_ERROR(Interpret(stub_->GetTopology(Call(stop).context(), {}, &topology)));
  RETURN_IF_ERROR(Interpret(stub_->ListAllocations(Call(stop).context(), {}, &allocations)));
  // This fails while Fabric Manager is down, which is when the rest matters most.
  const absl::Status listed =
      Interpret(stub_->ListPartitions(Call(stop).context(), {}, &partitions));
  Json summary = Summarise(host.host(), topology, partitions, std::move(allocations));

  const MutexLock lock(mutex_);
  answered_ = Clock::now();
  if (summary != summary_) changed_ = *answered_;
  summary_ = std::move(summary);
  topology_ = std::move(topology);
  partitions_ = std::move(partitions);
  partitions_error_ = std::string(listed.message());
  return absl::OkStatus();
}

absl::StatusOr<bool> HostWatch::ReadEvents(const std::stop_token& stop) {
  constexpr size_t kMostAtOnce = 4 * kEventsKept;
  const bool afresh = !last_sequence_;
  if (afresh) {
    ASSIGN_OR_RETURN(last_sequence_, FindRecentSequence(stop));
  }
  ASSIGN_OR_RETURN(const auto news, EventsAfter(*last_sequence_, kMostAtOnce, stop));
  if (!news.empty()) last_sequence_ = news.back().sequence();
  // In a flood, skip ahead rather than fall behind.
  if (news.size() == kMostAtOnce) last_sequence_.reset();

  const MutexLock lock(mutex_);
  if (afresh) events_.clear();
  events_.insert(events_.end(), news.begin(), news.end());
  while (events_.size() > kEventsKept) events_.pop_front();
  return afresh || !news.empty();
}

// A daemon keeps 10,000 events, and has no call for the newest few. It does refuse a sequence that
// lies beyond them, so a binary search finds the end.
absl::StatusOr<uint64_t> HostWatch::FindRecentSequence(const std::stop_token& stop) {
  uint64_t reached = 0;
  bool overshot = false;
  for (uint64_t step = kEventsKept; step >= kEventsKept; step = overshot ? step / 2 : step * 2) {
    const absl::Status probe = EventsAfter(reached + step, 1, stop).status();
    if (probe.ok()) {
      reached += step;
    } else if (absl::IsInvalidArgument(probe)) {
      overshot = true;
    } else {
      return probe;
    }
  }
  return reached - std::min<uint64_t>(reached, kEventsKept);
}

absl::StatusOr<std::deque<v1::Event>> HostWatch::EventsAfter(uint64_t sequence, size_t most,
                                                             const std::stop_token& stop) {
  v1::WatchEventsRequest request;
  request.set_after_sequence(sequence);
  request.set_stop_at_end(true);
  Call call(stop);
  const auto stream = stub_->WatchEvents(call.context(), request);
  std::deque<v1::Event> events;
  v1::WatchEventsResponse response;
  while (events.size() < most && stream->Read(&response)) events.push_back(response.event());
  const bool enough = events.size() == most;
  if (enough) call.context()->TryCancel();
  const absl::Status status = Interpret(stream->Finish());
  if (!enough) RETURN_IF_ERROR(status);
  return events;
}

}  // namespace gpupart::dashboard
