#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "gpupart/base/clock.h"

namespace gpupart {

// Sleeps. Returns false, at once, when asked to stop.
inline bool Pause(Milliseconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace gpupart
