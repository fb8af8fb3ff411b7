#pragma once

#include <absl/base/thread_annotations.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <utility>

#include "gpupart/base/clock.h"

// std::mutex with the annotations that clang's -Wthread-safety checks. absl::Mutex has them too,
// but ThreadSanitizer cannot see into Debian's build of it. docs/architecture.md orders the locks.
namespace gpupart {

class ABSL_LOCKABLE Mutex {
 private:
  friend class MutexLock;
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex.mutex_) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() {}  // NOLINT(modernize-use-equals-default)

  void Unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }
  void Relock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock_.lock(); }

  // Both may wake early, so call them in a loop. The second is false once the deadline has passed.
  void Wait(std::condition_variable& signal) { signal.wait(lock_); }
  bool WaitUntil(std::condition_variable& signal, Instant deadline) {
    return signal.wait_until(lock_, deadline) == std::cv_status::no_timeout;
  }

 private:
  std::unique_lock<std::mutex> lock_;
};

// The latest of a series of values that never change once they are set. Thread-safe.
template <typename T>
class Published {
 public:
  std::shared_ptr<const T> Get() const {
    const MutexLock lock(mutex_);
    return value_;
  }
  void Set(T value) {
    auto next = std::make_shared<const T>(std::move(value));
    const MutexLock lock(mutex_);
    value_.swap(next);
  }
  // Sets a copy of the latest value that `edit` has changed. `edit` must not block.
  template <typename Edit>
  void Update(const Edit& edit) {
    const MutexLock lock(mutex_);
    T next = *value_;
    edit(next);
    value_ = std::make_shared<const T>(std::move(next));
  }

 private:
  mutable Mutex mutex_;
  std::shared_ptr<const T> value_ ABSL_GUARDED_BY(mutex_) = std::make_shared<const T>();
};

}  // namespace gpupart
