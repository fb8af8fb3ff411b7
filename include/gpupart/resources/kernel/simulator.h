#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "gpupart/resources/kernel/kernel.h"

namespace gpupart {

class SubnetManager;

// The simulator's library, which is loaded only for --simulate. `dir` is the machine's folder.
struct Simulator {
  // The text of a profile or a file, once it has been checked.
  absl::StatusOr<std::string> (*load_description)(const std::string& profile_or_file);
  // Builds the machine, unless it exists.
  absl::Status (*create)(const std::string& dir, const std::string& description);
  absl::StatusOr<std::unique_ptr<Kernel>> (*make_kernel)(const std::string& dir);
  absl::StatusOr<std::shared_ptr<SubnetManager>> (*make_subnet_manager)(const std::string& dir);
  // The environment variable that gives the stand-ins for NVIDIA's libraries that folder.
  const char* dir_variable;
};

// `private_dir` is the installation's lib/gpupart. The library stays loaded.
absl::StatusOr<const Simulator*> LoadSimulator(const std::string& private_dir);

}  // namespace gpupart
