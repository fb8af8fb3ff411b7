#pragma once

#include <cstdint>
#include <vector>

#include "gpupart/base/mutex.h"
#include "gpupart/base/unique_fd.h"

namespace gpupart {

// Descriptors that become readable when something has happened. What they say is thrown away, since
// whoever is told looks at the host for itself. Thread-safe, once Listen has been called.
class Announcements {
 public:
  // The descriptors must not block.
  void Listen(std::vector<UniqueFd> sources) { sources_ = std::move(sources); }
  bool listening() const { return !sources_.empty(); }

  // Grows if something has been announced since the last call. With nothing to listen to it grows
  // at every call, so that callers take nothing for granted.
  uint64_t Count() const;
  // Returns once Count would grow, or `stop` is readable. Only for a thread that alone calls Count.
  void Wait(const UniqueFd& stop) const;

 private:
  std::vector<UniqueFd> sources_;
  mutable Mutex mutex_;
  mutable uint64_t count_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gpupart
