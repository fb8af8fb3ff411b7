#pragma once

#include <array>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "gpupart/api/server.h"

namespace grpc {
class ServerContext;
}

namespace gpupart {

enum class Access { kRead, kChange };

// Each lane has its own limit, so calls that wait for hardware cannot crowd out those that do not.
enum class Lane { kQuick, kSlow, kWatch };

// Decides whether a call may run: who is asking, with what role, and whether there is room.
// Thread-safe.
class Gate {
 public:
  // Holds the call's place in its lane.
  class Pass {
   public:
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

    const std::string& caller() const { return caller_; }

   private:
    friend class Gate;
    Pass(Gate& gate, Lane lane, std::string caller)
        : gate_(gate), lane_(lane), caller_(std::move(caller)) {}

    Gate& gate_;
    const Lane lane_;
    const std::string caller_;
  };

  explicit Gate(std::optional<TlsOptions> tls) : tls_(std::move(tls)) {}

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
  mutable std::mutex mutex_;
  std::condition_variable call_ended_;
  std::map<std::string, std::string> unix_callers_;
  std::array<int, 3> running_{};
  bool closed_ = false;
};

// The error of a call that the daemon will not take or finish because it is stopping.
absl::Status ShuttingDown();

}  // namespace gpupart
