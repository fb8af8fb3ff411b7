#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "gpupart/api/server.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"

namespace grpc {
class ServerContext;
}

namespace gpupart {

enum class Access { kRead, kChange };

// Each lane has its own limit, so that calls of one kind cannot crowd out the others. However many
// allocations hang, an operator can still check the host, cordon it and release.
enum class Lane {
  // Calls that wait for no device.
  kQuick,
  kSlow,
  kRelease,
  kCheck,
  kWatch,
  kStatusWatch,
};

// Decides whether a call may run: who is asking, with what role, and whether there is room.
// Thread-safe.
class Admission {
 public:
  explicit Admission(const Published<LiveOptions>& live) : live_(live) {}

  // Names the caller behind a unix connection that is about to be handed to gRPC.
  void NoteConnection(int fd, std::string caller);

  // Runs `call` in a place of the lane and tells it who is asking, or else refuses.
  absl::Status Admit(const grpc::ServerContext& context, Access access, Lane lane,
                     const std::function<absl::Status(const std::string& caller)>& call);
  // The same for a call that anyone who can connect may make.
  absl::Status Occupy(Lane lane, const std::function<absl::Status()>& call);

  // For a stream: whether its caller may still read. `checked` remembers the config that was asked
  // last.
  absl::Status Readmit(const grpc::ServerContext& context,
                       std::shared_ptr<const LiveOptions>& checked) const;

  // Refuses every later call, and waits until `deadline` for those that were admitted.
  void Close(Instant deadline);
  bool closed() const;
  // Whether it is closed, or becomes so within that time.
  bool AwaitClose(Milliseconds patience);

 private:
  absl::StatusOr<std::string> Authorize(const grpc::ServerContext& context, Access access) const;

  const Published<LiveOptions>& live_;
  mutable Mutex mutex_;
  std::condition_variable call_ended_;
  std::condition_variable closing_;
  std::map<std::string, std::string> unix_callers_ ABSL_GUARDED_BY(mutex_);
  std::map<Lane, int> running_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

// The error of a call that the daemon will not take or finish because it is stopping.
absl::Status ShuttingDown();

}  // namespace gpupart
