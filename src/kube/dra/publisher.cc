#include "gpupart/kube/publisher.h"

#include <absl/time/clock.h>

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
                     absl::Duration interval)
    : api_(api),
      daemon_(std::move(daemon)),
      node_(std::move(node)),
      interval_(interval),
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

absl::StatusOr<Json> Publisher::AskDaemon(Connection& daemon) {
  const absl::Time deadline = absl::Now() + kPatience;
  // Taken first, so that a look from before the refusal cannot show its GPU as free.
  MutexLock lock(mutex_);
  const std::set<std::string> contested = contested_;
  lock.Unlock();

  HostState state;
  ASSIGN_OR_RETURN(state.host, daemon.Call(v1::GetHostRequest(), deadline));
  ASSIGN_OR_RETURN(state.topology, daemon.Call(v1::GetTopologyRequest(), deadline));
  ASSIGN_OR_RETURN(state.partitions, daemon.Call(v1::ListPartitionsRequest(), deadline));
  ASSIGN_OR_RETURN(state.allocations, daemon.Call(v1::ListAllocationsRequest(), deadline));

  lock.Relock();
  for (v1::Device& device : *state.topology.mutable_devices()) {
    if (!contested.contains(device.address())) continue;
    device.clear_allocation_id();
    if (device.state() == v1::DEVICE_STATE_FREE) contested_.erase(device.address());
  }
  lock.Unlock();
  // As the API server will hold it, since that is what it is compared with.
  return Json::parse(Serialize(OfferedDevices(state)));
}

void Publisher::Run() {
  Connection daemon(daemon_);
  Trouble daemon_trouble("offer the daemon's devices");
  Trouble api_trouble("publish");
  // Null unless the slice is known to hold these.
  Json published;
  MutexLock lock(mutex_);
  for (uint64_t look = 0; !stopping_; ++look) {
    const uint64_t ticket = refreshes_asked_;
    const bool check = ticket > refreshes_done_ || look % kLooksPerSliceCheck == 0;
    lock.Unlock();

    const absl::StatusOr<Json> offered = AskDaemon(daemon);
    daemon_trouble.Note(offered.status());
    const Json devices = offered.ok() ? *offered : Json::array();
    if (check || devices != published) {
      absl::Status status;
      try {
        status = Publish(devices);
      } catch (const Json::exception& error) {
        status = Error(Reason::kInternal, "the API server's answer is malformed: ", error.what());
      }
      api_trouble.Note(status);
      published = status.ok() ? devices : Json();
    }

    lock.Relock();
    refreshes_done_ = ticket;
    changed_.notify_all();
    const Instant next = Clock::now() + absl::ToChronoMilliseconds(interval_);
    while (!stopping_ && refreshes_asked_ == ticket && lock.WaitUntil(changed_, next)) continue;
  }
}

absl::Status Publisher::Publish(const Json& devices) {
  const absl::Time deadline = absl::Now() + kPatience;
  const std::string slices = absl::StrCat(kResourceApi, "/resourceslices");
  const std::string name = absl::StrCat(node_, "-", kDriverName);
  const std::string path = absl::StrCat(slices, "/", name);

  const absl::StatusOr<Json> existing = api_.Call("GET", path, nullptr, deadline);
  Json slice = {{"apiVersion", "resource.k8s.io/v1"}, {"kind", "ResourceSlice"}};
  if (existing.ok()) {
    const Json& spec = existing->at("spec");
    generation_ = std::max(generation_, spec.at("pool").at("generation").get<int64_t>());
    if (spec.value("devices", Json::array()) == devices) return absl::OkStatus();
    slice["metadata"] = existing->at("metadata");
  } else {
    if (!absl::IsNotFound(existing.status())) return existing.status();
    ASSIGN_OR_RETURN(const Json node,
                     api_.Call("GET", "/api/v1/nodes/" + node_, nullptr, deadline));
    slice["metadata"]["name"] = name;
    slice["metadata"]["ownerReferences"].push_back({{"apiVersion", "v1"},
                                                    {"kind", "Node"},
                                                    {"name", node_},
                                                    {"uid", node.at("metadata").at("uid")},
                                                    {"controller", true}});
  }
  slice["spec"] = {
      {"driver", kDriverName},
      {"nodeName", node_},
      {"pool", {{"name", node_}, {"generation", ++generation_}, {"resourceSliceCount", 1}}},
      {"devices", devices}};
  RETURN_IF_ERROR(existing.ok() ? api_.Call("PUT", path, slice, deadline).status()
                                : api_.Call("POST", slices, slice, deadline).status());
  Log(LogLevel::kInfo, absl::StrCat("published ", Count(devices.size(), "device"), " in ", name));
  return absl::OkStatus();
}

}  // namespace gpupart::kube
