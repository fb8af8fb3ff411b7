#pragma once

#include <absl/status/status.h>
#include <google/protobuf/message.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "gpupart/base/mutex.h"

namespace gpupart {

// Lets the repeats of a call share one piece of work, so that a client that times out and retries
// does not leave a thread behind each time. Thread-safe.
class SharedWork {
 public:
  // `subject` is an allocation's id or a device's address, and `call` is all that was asked.
  //
  // Runs `work`, which fills in `response`, unless the same call is already running. Then it waits
  // and takes that one's response, or if that one fails tries for itself. It also waits while a few
  // other calls for the subject are running. A call that is only waiting leaves when `caller_gone`
  // says so.
  absl::Status Run(const std::string& subject, const std::string& call,
                   google::protobuf::Message& response, const std::function<bool()>& caller_gone,
                   const std::function<absl::Status()>& work);

  // Something else has changed the subject, so a call that comes from now on must not take the
  // response of one that began before.
  void NoteChange(const std::string& subject);

 private:
  struct Running {
    std::string call;
    bool may_be_joined = true;
    bool ended = false;
    // Absent if it failed.
    std::optional<std::string> response;
  };

  Mutex mutex_;
  std::condition_variable ended_;
  std::multimap<std::string, std::shared_ptr<Running>> running_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
