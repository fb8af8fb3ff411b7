#include "gpupart/core/pollers.h"

#include <random>

namespace gpupart {

void Pollers::Add(std::function<void()> pass, int intervals) {
  Start(std::move(pass), [pause = interval_ * intervals] { return pause; });
}

void Pollers::AddWithJitter(std::function<void()> pass, Milliseconds pause) {
  Start(std::move(pass), [pause, random = std::mt19937(std::random_device()())]() mutable {
    return pause * std::uniform_int_distribution(750, 1250)(random) / 1000;
  });
}

void Pollers::Start(std::function<void()> pass, std::function<Milliseconds()> pause) {
  threads_.emplace_back([this, pass = std::move(pass), pause = std::move(pause)] {
    for (bool first = true;; first = false) {
      pass();
      MutexLock lock(mutex_);
      if (first) {
        ++first_passes_;
        changed_.notify_all();
      }
      const Instant next = Clock::now() + pause();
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
