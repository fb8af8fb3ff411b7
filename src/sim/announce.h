#pragma once

#include <absl/strings/string_view.h>

#include <string>
#include <vector>

#include "gpupart/base/unique_fd.h"

// What a real kernel announces, the simulated one writes to a named pipe. It announces nothing
// else: a link that narrows, a device that stops answering and Fabric Manager's doings must be
// looked for.
namespace gpupart::sim {

// Whether a change of this path stands for something that a uevent or a route message tells of.
bool IsAnnounced(absl::string_view path);

// Both take the pipe's absolute path. With nobody listening, an announcement is lost.
void Announce(const std::string& pipe);
std::vector<UniqueFd> ListenTo(const std::string& pipe);

}  // namespace gpupart::sim
