#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpupart/base/status.h"

namespace gpupart {

// One ONC RPC call (RFC 5531) to nvidia-persistenced on its stream socket. It gives the words of
// the result, or EPROTO for anything but an accepted call.
absl::StatusOr<std::vector<uint32_t>> CallPersistenceSocket(const std::string& path,
                                                            uint32_t procedure,
                                                            const std::vector<uint32_t>& arguments);

}  // namespace gpupart
