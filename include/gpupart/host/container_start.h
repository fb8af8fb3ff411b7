#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <string>

#include "gpupart/core/ledger.h"
#include "gpupart/resources/access/containers.h"

namespace gpupart {

struct ContainerStart {
  uint32_t pid = 0;
  // What its CDI spec was made for, where the spec says.
  std::optional<int64_t> created_unix_ms;
  std::string mig_uuid;
};

// Stores the control group of the process with the allocation, which must be ready.
absl::Status TrackContainer(Ledger& ledger, const Containers& containers, const std::string& id,
                            const ContainerStart& start);

}  // namespace gpupart
