#include "host_watch.h"

#include <google/protobuf/util/json_util.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "gpupart/base/pause.h"
#include "gpupart/base/text.h"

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

absl::Status Interpret(const grpc::Status& status) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  const std::string message = Printable(status.error_message());
  // Only the daemon's own errors have details, and they name their remedy.
  if (status.ok() || !status.error_details().empty()) return {code, message};
  if (code == absl::StatusCode::kDeadlineExceeded) {
    return {code, "gpupartd did not answer in time; check the host and the network"};
  }
  return {code, absl::StrCat("no answer (", message,
                             "); check that gpupartd listens there, and for TCP the certificates")};
}

Json ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  std::string text;
  const bool printed = google::protobuf::util::MessageToJsonString(message, &text, options).ok();
  return printed ? Json::parse(text, nullptr, /*allow_exceptions=*/false) : Json::object();
}

bool NeedsAttention(const v1::Device& device) {
  return device.state() == v1::DEVICE_STATE_QUARANTINED ||
         device.health().state() == v1::HEALTH_STATE_WARNING ||
         device.health().state() == v1::HEALTH_STATE_FAULTY;
}

// Sorts GPUs by the partitions that they are in, largest first, so that each partition's are
// neighbours. By address or by module id they are not.
void SortByPartition(std::vector<v1::Device>& devices, const v1::ListPartitionsResponse& table) {
  std::map<std::string, std::set<std::pair<int, uint32_t>>> memberships;
  for (const v1::Partition& partition : table.partitions()) {
    for (const std::string& address : partition.gpu_addresses()) {
      memberships[address].emplace(-partition.module_ids_size(), partition.partition_id());
    }
  }
  std::stable_sort(devices.begin(), devices.end(), [&](const auto& a, const auto& b) {
    return memberships[a.address()] < memberships[b.address()];
  });
}

// Every browser gets this for every host, so it leaves out what the tiles do not show.
Json Summarise(const v1::Host& host, const v1::GetTopologyResponse& topology,
               const v1::ListPartitionsResponse& partitions,
               v1::ListAllocationsResponse allocations) {
  Json summary = {
      {"host", ToJson(host)}, {"devices", Json::array()}, {"allocations", Json::array()}};
  std::vector<v1::Device> devices;
  for (const v1::Device& device : topology.devices()) {
    if (device.kind() == v1::DEVICE_KIND_GPU || NeedsAttention(device)) devices.push_back(device);
  }
  SortByPartition(devices, partitions);
  for (v1::Device& device : devices) {
    const uint32_t enabled_vfs = device.pci().sriov().enabled_vfs();
    device.clear_pci();
    summary["devices"].emplace_back(ToJson(device))["enabledVfs"] = enabled_vfs;
  }
  for (v1::Allocation& allocation : *allocations.mutable_allocations()) {
    allocation.clear_devices();
    allocation.clear_nic_pairs();
    allocation.clear_network_ports();
    allocation.clear_shared();
    allocation.clear_labels();
    summary["allocations"].push_back(ToJson(allocation));
  }
  return summary;
}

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
  // Labels are the control plane's business, and the page asks for no login.
  for (const v1::Event& event : events_) events.emplace_back(ToJson(event)).erase("labels");
  return {{"devices", ToJson(topology_)["devices"]},
          {"partitions", ToJson(partitions_)["partitions"]},
          {"partitionsError", partitions_error_},
          {"events", std::move(events)},
          {"eventsError", events_error_}};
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
