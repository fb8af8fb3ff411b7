#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/helper/helpers.h"

namespace gpupart {

struct ProgramEnding {
  // It was stopped, which says nothing about the device.
  bool stopped = false;
  // Such as "exited with 3"; empty if it succeeded.
  std::string failure;
  // The end of what it printed, made printable.
  std::string output;
  GPUPART_FIELDS(stopped, failure, output)
};

// Runs the operator's programs in helpers, with no shell. Each runs in a named place, one at a
// time, and whatever runs in a place can be stopped, even if an earlier daemon started it.
// Thread-safe.
class Programs {
 public:
  static constexpr size_t kMaxOutputBytes = 4096;

  Programs(Helpers& helpers, std::string lock_folder)
      : helpers_(helpers), lock_folder_(std::move(lock_folder)) {}

  // Returns once nothing runs in the place. Until the next Permit, nothing will.
  absl::Status Stop(const std::string& place);
  absl::Status Permit(const std::string& place);
  // Stops every program, for good, without waiting.
  void Close();
  // `environment` holds NAME=value entries. The program and all of its process group are killed at
  // `limit`, and when it ends.
  absl::StatusOr<ProgramEnding> Run(const std::string& place,
                                    const std::vector<std::string>& arguments,
                                    const std::vector<std::string>& environment,
                                    Milliseconds limit);

 private:
  std::string PermitOf(const std::string& place) const {
    return lock_folder_ + "/" + place + ".permit";
  }

  Helpers& helpers_;
  const std::string lock_folder_;
  std::atomic<bool> closed_ = false;
};

}  // namespace gpupart
