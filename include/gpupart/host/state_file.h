#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "gpupart/store/store.h"

namespace gpupart {

// Opens the store, and brings a file of any earlier format up to date.
absl::StatusOr<std::unique_ptr<Store>> OpenState(const std::string& state_dir,
                                                 const std::string& host_kind);

}  // namespace gpupart
