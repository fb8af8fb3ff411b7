#pragma once

#include <string>

#include "gpupart/base/mutex.h"
#include "gpupart/daemon/assembly.h"

namespace gpupart {

// Reads the config again, and gives the running daemon what it can take without a restart.
// Thread-safe.
class Reloader {
 public:
  explicit Reloader(Assembly& parts) : parts_(parts), flags_(parts.settings.flags) {
    live_.Set(parts.settings.live);
  }

  // On failure nothing has changed. Either way, an event tells of it.
  absl::Status Reload(const std::string& caller);

  const Published<LiveOptions>& live() const { return live_; }

 private:
  void Apply(const Settings& fresh);

  Assembly& parts_;
  Published<LiveOptions> live_;
  // Held through a reload.
  Mutex mutex_;
  Flags flags_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
