// libvirt's calls have no deadline, so each runs in a thread that can be given up. Unlike a call
// into a driver it only waits on a socket, and does not keep the process from exiting.

#include "gpupart/resources/libvirt/libvirt.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <optional>
#include <thread>

#include "gpupart/base/files.h"
#include "gpupart/base/mutex.h"
#include "session.h"

namespace gpupart {
namespace {

// With this many threads given up, calls fail at once. libvirtd serves five to a connection.
constexpr int kMostOverdue = 4;
constexpr Milliseconds kHurriedLimit = std::chrono::seconds(1);

}  // namespace

class Libvirt::State : public std::enable_shared_from_this<State> {
 public:
  explicit State(LibvirtOptions options) : options_(std::move(options)) {}

  const LibvirtOptions& options() const { return options_; }
  bool hurried() const { return hurried_; }
  uint64_t version() const { return version_; }

  void Hurry() {
    const MutexLock lock(mutex_);
    hurried_ = true;
    changed_.notify_all();
  }

  // `work` may outlive this call, so it must own all that it uses.
  absl::Status Run(std::function<absl::Status(const LibvirtSession&)> work, bool changes = true) {
    const Instant deadline = Clock::now() + options_.limit;
    const auto call = std::make_shared<Call>(Call{.changes = changes});
    MutexLock lock(mutex_);
    // A change that was given up may still land, so until it ends no listing can be trusted.
    if (overdue_ >= kMostOverdue || overdue_changes_ > 0) return Silent();
    std::thread([self = shared_from_this(), call, work = std::move(work)] {
      const auto session = self->Connect(*call);
      self->Finish(*call, session.ok() ? work(**session) : session.status());
    }).detach();

    while (!call->result && !hurried_ && lock.WaitUntil(changed_, deadline)) continue;
    const Instant last_moment = std::min(deadline, Clock::now() + kHurriedLimit);
    while (!call->result && lock.WaitUntil(changed_, last_moment)) continue;
    if (call->result) return *call->result;
    call->given_up = true;
    ++overdue_;
    overdue_changes_ += changes ? 1 : 0;
    changed_.notify_all();
    return Silent();
  }

 private:
  struct Call {
    std::optional<absl::Status> result;
    bool given_up = false;
    bool changes = false;
  };

  absl::Status Silent() const {
    return LibvirtUnavailable(
        options_, absl::StrCat("no answer within ",
                               std::chrono::duration<double>(options_.limit).count(), " s"));
  }

  // One thread at a time checks the connection and makes it anew.
  absl::StatusOr<std::shared_ptr<LibvirtSession>> Connect(const Call& call) {
    MutexLock lock(mutex_);
    while (connecting_ && !call.given_up) lock.Wait(changed_);
    if (call.given_up) return Silent();
    connecting_ = true;
    lock.Unlock();

    absl::StatusOr<std::shared_ptr<LibvirtSession>> session = std::move(session_);
    if (!*session || !(*session)->Alive()) session = LibvirtSession::Open(options_);
    if (session.ok()) {
      session_ = *session;
      version_ = session_->version();
    }

    lock.Relock();
    connecting_ = false;
    changed_.notify_all();
    // Its caller has been told that it failed, so it must not begin now.
    if (call.given_up) return Silent();
    return session;
  }

  void Finish(Call& call, absl::Status result) {
    const MutexLock lock(mutex_);
    call.result = std::move(result);
    if (call.given_up) --overdue_;
    if (call.given_up && call.changes) --overdue_changes_;
    changed_.notify_all();
  }

  const LibvirtOptions options_;
  // 0 until it has connected.
  std::atomic<uint64_t> version_ = 0;
  // Belongs to the thread that set `connecting_`.
  std::shared_ptr<LibvirtSession> session_;

  Mutex mutex_;
  std::condition_variable changed_;
  bool connecting_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<bool> hurried_ = false;
  int overdue_ ABSL_GUARDED_BY(mutex_) = 0;
  int overdue_changes_ ABSL_GUARDED_BY(mutex_) = 0;
};

Libvirt::Libvirt(LibvirtOptions options) : state_(std::make_shared<State>(std::move(options))) {
  if (state_->options().uri.empty()) return;
  // Closing the connection can block, so it is left open until the process ends.
  static auto& kept = *new std::vector<std::shared_ptr<State>>;
  kept.push_back(state_);
}

const LibvirtOptions& Libvirt::options() const { return state_->options(); }

bool Libvirt::Present() const {
  const std::vector<std::string>& sockets = options().sockets;
  return !options().uri.empty() &&
         (sockets.empty() || Version() || std::ranges::any_of(sockets, PathExists));
}

std::optional<uint64_t> Libvirt::Version() const {
  const uint64_t version = state_->version();
  return version == 0 ? std::nullopt : std::optional(version);
}

uint64_t Libvirt::Changes() const { return LibvirtSession::Changes(); }

void Libvirt::Hurry() { state_->Hurry(); }

bool Libvirt::hurried() const { return state_->hurried(); }

absl::StatusOr<std::vector<LibvirtDomain>> Libvirt::List() {
  const auto domains = std::make_shared<std::vector<LibvirtDomain>>();
  RETURN_IF_ERROR(state_->Run(
      [domains](const LibvirtSession& session) {
        ASSIGN_OR_RETURN(*domains, session.List());
        return absl::OkStatus();
      },
      /*changes=*/false));
  return std::move(*domains);
}

absl::Status Libvirt::Define(const std::string& domain_xml) {
  return state_->Run([=](const LibvirtSession& session) { return session.Define(domain_xml); });
}

absl::Status Libvirt::Plug(const std::string& uuid, const std::string& device_xml) {
  return state_->Run([=](const LibvirtSession& session) { return session.Plug(uuid, device_xml); });
}

absl::Status Libvirt::Unplug(const std::string& uuid, const std::string& device_xml) {
  return state_->Run(
      [=](const LibvirtSession& session) { return session.Unplug(uuid, device_xml); });
}

absl::Status Libvirt::SetMetadata(const std::string& uuid, const std::string& prefix,
                                  const std::string& namespace_uri, const std::string& xml) {
  return state_->Run([=](const LibvirtSession& session) {
    return session.SetMetadata(uuid, prefix, namespace_uri, xml);
  });
}

}  // namespace gpupart
