#pragma once

#include <condition_variable>
#include <functional>
#include <thread>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"

namespace gpupart {

// Repeats functions, each in a thread of its own, so that one that blocks delays no other.
class Pollers {
 public:
  explicit Pollers(Milliseconds interval) : interval_(interval) {}
  Pollers(const Pollers&) = delete;
  Pollers& operator=(const Pollers&) = delete;
  // Waits for the passes under way.
  ~Pollers() { Stop(); }

  // Runs `pass` now, and again after each pause of `intervals`.
  void Add(std::function<void()> pass, int intervals = 1);
  // The same with pauses of about `pause`, each up to a quarter longer or shorter, so that hosts
  // which started together do not stay in step.
  void AddWithJitter(std::function<void()> pass, Milliseconds pause);
  // Returns when each has ended its first pass, or at the deadline.
  void WaitForFirstPasses(Instant deadline);
  // Starts no more passes.
  void Stop();

 private:
  void Start(std::function<void()> pass, std::function<Milliseconds()> pause);

  const Milliseconds interval_;
  Mutex mutex_;
  std::condition_variable changed_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  size_t first_passes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace gpupart
