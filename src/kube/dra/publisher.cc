#include "gpupart/kube/publisher.h"

#include <absl/time/clock.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <utility>

#include "gpupart/base/json.h"
#include "gpupart/base/log.h"
#include "gpupart/base/text.h"
#include "gpupart/kube/names.h"
#include "gpupart/kube/offer.h"

namespace gpupart::kube {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(15);
// The API server has every node to answer, so it is asked less often than the daemon.
constexpr uint64_t kLooksPerSliceCheck = 5;

std::string Fingerprint(const HostState& state) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    for (const google::protobuf::MessageLite* answer :
         std::initializer_list<const google::protobuf::MessageLite*>{
             &state.host, &state.topology, &state.partitions, &state.allocations}) {
      stream.WriteVarint64(answer->ByteSizeLong());
      answer->SerializeWithCachedSizes(&stream);
    }
  }
  return bytes;
}

// Logs a lasting failure once, and its end.
class Trouble {
 public:
  explicit Trouble(std::string task) : task_(std::move(task)) {}

  void Note(const absl::Status& status) {
    const absl::StatusCode before = std::exchange(code_, status.code());
    if (code_ == before) return;
    if (status.ok()) return Log(LogLevel::kInfo, absl::StrCat("can ", task_, " again"));
    Log(LogLevel::kWarning, absl::StrCat("cannot ", task_, ": ", status.message()));
  }

 private:
  const std::string task_;
  absl::StatusCode code_ = absl::StatusCode::kOk;
};

}  // namespace

Publisher::Publisher(const ApiClient& api, Endpoint daemon, std::string node,
                     absl::Duration interval, uint32_t most_slices)
    : daemon_(std::move(daemon)),
      interval_(interval),
      most_slices_(most_slices),
      pool_(api, std::move(node)),
      thread_([this] { Run(); }) {}

Publisher::~Publisher() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Publisher::Refresh(absl::Time deadline) {
  MutexLock lock(mutex_);
  const uint64_t ticket = ++refreshes_asked_;
  changed_.notify_all();
  const absl::Duration left = std::max(deadline - absl::Now(), absl::ZeroDuration());
  const Instant end = Clock::now() + absl::ToChronoMilliseconds(left);
  while (refreshes_done_ < ticket && lock.WaitUntil(changed_, end)) continue;
}

void Publisher::NoteContested(const std::string& gpu_address) {
  const MutexLock lock(mutex_);
  contested_.insert(gpu_address);
}

absl::StatusOr<HostState> Publisher::AskDaemon(Connection& daemon, bool with_menus) {
  const absl::Time deadline = absl::Now() + kPatience;
  // Taken first, so that a look from before the refusal cannot show its GPU as free.
  MutexLock lock(mutex_);
  const std::set<std::string> contested = contested_;
  lock.Unlock();

  HostState state;
  ASSIGN_OR_RETURN(state.host, daemon.Call(v1::GetHostRequest(), deadline));
  v1::GetTopologyRequest topology;
  topology.set_with_slice_menus(with_menus);
  ASSIGN_OR_RETURN(state.topology, daemon.Call(topology, deadline));
  if (with_menus) KeepMenus(state.topology);
  ASSIGN_OR_RETURN(state.partitions, daemon.Call(v1::ListPartitionsRequest(), deadline));
  ASSIGN_OR_RETURN(state.allocations, daemon.Call(v1::ListAllocationsRequest(), deadline));

  lock.Relock();
  for (v1::Device& device : *state.topology.mutable_devices()) {
    if (!contested.contains(device.address())) continue;
    device.clear_allocation_id();
    device.clear_slice_allocation_ids();
    if (device.state() == v1::DEVICE_STATE_FREE) contested_.erase(device.address());
  }
  return state;
}

// A daemon that has just started knows no menu yet, while the scheduler may have given out slices.
void Publisher::KeepMenus(v1::GetTopologyResponse& topology) {
  for (auto& [gpu, menu] : menus_) menu.set_obstacle("not known now");
  for (const v1::SliceMenu& menu : topology.slice_menus()) menus_[menu.gpu_address()] = menu;
  topology.clear_slice_menus();
  for (const auto& [gpu, menu] : menus_) *topology.add_slice_menus() = menu;
}

void Publisher::NoteHealth(const Offer& offer, const v1::Host& host) {
  DeviceHealths healths = *healths_.Get();
  for (auto& [name, health] : healths) {
    const std::string address = DeviceName::Parse(name).value_or(DeviceName()).address.ToString();
    health = std::ranges::count(host.lost_addresses(), address) > 0 ? v1::HEALTH_STATE_FAULTY
                                                                    : v1::HEALTH_STATE_UNKNOWN;
  }
  for (const OfferedDevice& device : offer.devices) healths[device.name.ToString()] = device.health;
  healths_.Set(std::move(healths));
}

absl::Status Publisher::Look(Connection& daemon, absl::Status& daemon_answer) try {
  // Health is still reported to the kubelet while the API server is down.
  const absl::StatusOr<Features> features = pool_.FindFeatures(absl::Now() + kPatience);
  const bool slices =
      features.value_or(Features()).counters != Features::Sets::kNone && most_slices_ > 0;
  absl::StatusOr<HostState> state = AskDaemon(daemon, slices);
  daemon_answer = state.status();
  const HostState known = std::move(state).value_or(HostState());
  const Features wanted = features.value_or(packed_.features);
  if (std::string answers = Fingerprint(known);
      answers != packed_.answers || wanted != packed_.features) {
    const Offer offer = OfferOf(known, most_slices_);
    NoteHealth(offer, known.host.host());
    packed_ = {std::move(answers), wanted, PackOffer(offer, wanted)};
  }
  RETURN_IF_ERROR(features.status());
  return pool_.Publish(packed_.contents, absl::Now() + kPatience);
} catch (const Json::exception& error) {
  return Error(Reason::kInternal, "the API server's answer is malformed: ", error.what());
}

void Publisher::Run() {
  Connection daemon(daemon_);
  Trouble daemon_trouble("offer the daemon's devices");
  Trouble api_trouble("publish");
  MutexLock lock(mutex_);
  for (uint64_t look = 0; !stopping_; ++look) {
    const uint64_t ticket = refreshes_asked_;
    if (ticket > refreshes_done_) pool_.DoubtAll();
    lock.Unlock();

    if (look % kLooksPerSliceCheck == 0) pool_.DoubtOne();
    absl::Status daemon_answer;
    api_trouble.Note(Look(daemon, daemon_answer));
    daemon_trouble.Note(daemon_answer);

    lock.Relock();
    refreshes_done_ = ticket;
    changed_.notify_all();
    const Instant next = Clock::now() + absl::ToChronoMilliseconds(interval_);
    while (!stopping_ && refreshes_asked_ == ticket && lock.WaitUntil(changed_, next)) continue;
  }
}

}  // namespace gpupart::kube
