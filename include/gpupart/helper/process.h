#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/unique_fd.h"

// Runs each call that might block for ever in a process of its own.
//
// The daemon starts one small single-threaded server, which forks the helpers. A fork of the daemon
// itself would be slow, unsafe beside its threads, and would inherit its locks.
namespace gpupart {

struct HelperCommand {
  std::string program;
  std::vector<std::string> arguments;
  // NAME=value entries beyond the daemon's own.
  std::vector<std::string> environment;
};

// Which process runs a call. One that has ended an earlier call saves a fork.
enum class Reuse {
  // For a call that leaves nothing open.
  kAny,
  // The same for one that loads a library, which its helper then has ready for the next.
  kWithLibrary,
  // For a library that may keep a device open until its process ends.
  kNone,
};

// The daemon's side. Thread-safe.
class HelperClient {
 public:
  // Keeps the program open, so that an upgrade on disk cannot change it under a running daemon.
  static absl::StatusOr<std::unique_ptr<HelperClient>> Start(HelperCommand command);
  HelperClient(const HelperClient&) = delete;
  HelperClient& operator=(const HelperClient&) = delete;
  ~HelperClient();

  // Returns the helper's reply. The helper keeps copies of `keep_open` for as long as it lives,
  // which may be longer than the daemon does; after a reply it has closed them.
  //
  // Past `limit` the result is kHardwareHung, and the helper ends as soon as the kernel lets it.
  absl::StatusOr<std::string> Call(const std::string& request, const std::vector<int>& keep_open,
                                   Milliseconds limit, Reuse reuse);

  // Keeps more helpers waiting, for a run of calls on many devices at once, until the result is
  // called.
  std::function<void()> ExpectBurst();

 private:
  // A helper that waits for more calls, until this socket is closed.
  struct Worker {
    UniqueFd socket;
    Instant retires;
  };

  HelperClient(HelperCommand command, UniqueFd program);
  absl::Status StartServer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StopServer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status SendToServer(const std::string& message, const std::vector<int>& fds);
  absl::StatusOr<Worker> SendToWorker(const std::string& message, const std::vector<int>& fds,
                                      Reuse kind);
  void DismissSurplus() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const HelperCommand command_;
  const UniqueFd program_;
  Mutex mutex_;
  UniqueFd control_ ABSL_GUARDED_BY(mutex_);
  pid_t server_ ABSL_GUARDED_BY(mutex_) = -1;
  std::map<Reuse, std::vector<Worker>> idle_ ABSL_GUARDED_BY(mutex_);
  int bursts_ ABSL_GUARDED_BY(mutex_) = 0;
};

// The server's side. Returns when the daemon has gone.
void ServeHelperCalls(const std::function<std::string(const std::string&)>& handler);

// For a second thread of a helper whose handler is stuck: replies in its place, and exits.
[[noreturn]] void EndHelperProcess(const std::string& reply);

}  // namespace gpupart
