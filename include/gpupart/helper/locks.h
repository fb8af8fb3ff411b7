#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/unique_fd.h"

namespace gpupart {

// Makes the file if need be, and takes no lock.
absl::StatusOr<UniqueFd> OpenLockFile(const std::string& path);

// Named locks that outlive the daemon: files in a folder, locked through descriptors that are
// handed to a helper. While a helper might still act on something, from this daemon or from one
// that was killed long ago, its lock is held.
class HelperLocks {
 public:
  explicit HelperLocks(std::string folder) : folder_(std::move(folder)) {}

  // Takes one of `names`, waiting until `deadline`; kHardwareHung if all stay taken.
  absl::StatusOr<UniqueFd> TakeAny(const std::vector<std::string>& names, Instant deadline) const;

  // Does not disturb the holder or a taker.
  bool IsTaken(const std::string& name) const;

 private:
  std::string folder_;
};

}  // namespace gpupart
