#pragma once

#include <string>

#include "gpupart/base/status.h"

// The files that commands read. The path "-" is standard input.
namespace gpupart::cli {

absl::StatusOr<std::string> ReadInput(const std::string& path);

// A libvirt domain; refuses one that is empty or is not UTF-8.
absl::StatusOr<std::string> ReadDomain(const std::string& path);

}  // namespace gpupart::cli
