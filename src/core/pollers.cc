#include "gpupart/core/pollers.h"

namespace gpupart {

void Pollers::Add(std::function<void()> pass, int intervals) {
  threads_.emplace_back([this, pass = std::move(pass), intervals] {
    for (bool first = true;; first = false) {
      pass();
      MutexLock lock(mutex_);
      if (first) {
        ++first_passes_;
        changed_.notify_all();
      }
      const Instant next = Clock::now() + interval_ * intervals;
      while (!stopping_ && lock.WaitUntil(changed_, next)) continue;
      if (stopping_) return;
    }
  });
}

void Pollers::WaitForFirstPasses(Instant deadline) {
  MutexLock lock(mutex_);
  while (first_passes_ < threads_.size() && lock.WaitUntil(changed_, deadline)) continue;
}

void Pollers::Stop() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

}  // namespace gpupart
