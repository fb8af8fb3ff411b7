#pragma once

#include <chrono>
#include <cstdint>

namespace gpupart {

// For deadlines and for ordering within one process.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Milliseconds = std::chrono::milliseconds;

// Something observed, and the moment before the observation began.
template <typename T>
struct Observed {
  T value;
  Instant time;
};

// For times that are stored or shown.
inline int64_t UnixMilliseconds() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<Milliseconds>(now).count();
}

}  // namespace gpupart
