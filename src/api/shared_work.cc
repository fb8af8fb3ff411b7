#include "shared_work.h"

#include <algorithm>

#include "gpupart/base/clock.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"

namespace gpupart {
namespace {

constexpr size_t kMostCallsForASubject = 4;
// How soon a waiting call notices that its client has gone.
constexpr Milliseconds kWaiterPatience(10);

}  // namespace

absl::Status SharedWork::Run(const std::string& subject, const std::string& call,
                             google::protobuf::Message& response,
                             const std::function<bool()>& caller_gone,
                             const std::function<absl::Status()>& work) {
  const auto own = std::make_shared<Running>(Running{call});
  for (std::shared_ptr<Running> joined;;) {
    {
      MutexLock lock(mutex_);
      if (joined && joined->response) {
        response.ParseFromString(*joined->response);
        return absl::OkStatus();
      }
      if (!joined || joined->ended) {
        const auto [first, last] = running_.equal_range(subject);
        const auto same = std::find_if(first, last, [&](const auto& entry) {
          return entry.second->call == call && entry.second->may_be_joined;
        });
        joined = same != last ? same->second : nullptr;
      }
      if (!joined && running_.count(subject) < kMostCallsForASubject) {
        running_.emplace(subject, own);
        break;
      }
      lock.WaitUntil(ended_, Clock::now() + kWaiterPatience);
    }
    if (caller_gone())
      return Error(Reason::kAllocationWaiting, "an earlier call for ", Quote(subject),
                   " is still running; try again");
  }

  const absl::Status status = work();
  if (status.ok()) NoteChange(subject);
  const MutexLock lock(mutex_);
  own->ended = true;
  if (status.ok()) own->response = response.SerializeAsString();
  std::erase_if(running_, [&](const auto& entry) { return entry.second == own; });
  ended_.notify_all();
  return status;
}

void SharedWork::NoteChange(const std::string& subject) {
  const MutexLock lock(mutex_);
  for (auto [each, last] = running_.equal_range(subject); each != last; ++each)
    each->second->may_be_joined = false;
}

}  // namespace gpupart
