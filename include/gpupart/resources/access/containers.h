#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <utility>

#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"

namespace gpupart {

// A container keeps its device nodes for as long as it lives, open or not, and their numbers can
// come to mean another tenant's devices. So an allocation is not released while one of its
// containers lives.
class Containers : public Resource {
 public:
  Containers(std::string root, std::string boot_id)
      : root_(std::move(root)), boot_id_(std::move(boot_id)) {}

  absl::Status Exclude(const Subject& subject, Hold& hold) override;

  // Adds the control group of the process to the allocation's terms. The caller commits that.
  absl::Status Track(Allocation& allocation, uint32_t pid) const;

 private:
  const std::string root_;
  const std::string boot_id_;
};

}  // namespace gpupart
