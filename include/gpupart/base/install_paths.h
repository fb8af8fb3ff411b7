#pragma once

#include <absl/strings/string_view.h>

#include <string>

namespace gpupart {

// The release, such as "0.2.0".
std::string Version();

// A file under lib/gpupart, found relative to the running program. Works in the build tree and
// under any installation prefix.
std::string PrivatePath(absl::string_view relative);

}  // namespace gpupart
