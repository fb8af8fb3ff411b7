#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <condition_variable>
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
};

// Decides whether a call may run: who is asking, with what role, and whether there is room.
// Thread-safe.
class Admission {
 public:
  // Holds the call's place in its lane.
  class Pass {
   public:
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

    const std::string& caller() const { return caller_; }

   private:
    friend class Admission;
    Pass(Admission& admission, Lane lane, std::string caller)
        : admission_(admission), lane_(lane), caller_(std::move(caller)) {}

    Admission& admission_;
    const Lane lane_;
    const std::string caller_;
  };

  explicit Admission(std::optional<TlsOptions> tls) : tls_(std::move(tls)) {}

  // Names the caller behind a unix connection that is about to be handed to gRPC.
  void NoteConnection(int fd, std::string caller);

  absl::StatusOr<std::unique_ptr<Pass>> Admit(const grpc::ServerContext& context, Access access,
                                              Lane lane);

  // Refuses every later call, and waits until `deadline` for those that were admitted.
  void Close(Instant deadline);
  bool closed() const;

 private:
  absl::StatusOr<std::string> Authorize(const grpc::ServerContext& context, Access access) const;

  const std::optional<TlsOptions> tls_;
  mutable Mutex mutex_;
  std::condition_variable call_ended_;
  std::map<std::string, std::string> unix_callers_ ABSL_GUARDED_BY(mutex_);
  std::map<Lane, int> running_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

// The error of a call that the daemon will not take or finish because it is stopping.
absl::Status ShuttingDown();

}  // namespace gpupart
