#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include <string>

#include "gpupart/base/unique_fd.h"

// The host's end of an agent's channel. A tenant's hypervisor may write in the socket's folder, so
// none of these follows a link there or waits for it.
namespace gpupart {

// Makes a folder that only `owner` and root can enter. Leaves none if that fails.
absl::Status MakeAgentFolder(const std::string& folder, uid_t owner);
void RemoveAgentFolder(const std::string& folder);

// Not valid if nobody serves the socket. The result does not block.
UniqueFd ConnectToAgent(const std::string& path);

}  // namespace gpupart
