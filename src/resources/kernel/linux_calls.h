#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpupart/base/status.h"
#include "gpupart/resources/kernel/kernel.h"

// The methods of Kernel that take a file of their own on the running kernel.
namespace gpupart {

absl::StatusOr<VfConfig> ReadVfOverNetlink(const std::string& interface, uint32_t vf);
absl::Status SetVfOverNetlink(const std::string& interface, uint32_t vf, VfSetting setting,
                              uint64_t value);

// One ONC RPC call (RFC 5531) to nvidia-persistenced on its stream socket. It gives the words of
// the result, or EPROTO for anything but an accepted call.
absl::StatusOr<std::vector<uint32_t>> CallPersistenceSocket(const std::string& path,
                                                            uint32_t procedure,
                                                            const std::vector<uint32_t>& arguments);

absl::StatusOr<ProgramResult> RunToCompletion(const std::string& path,
                                              const std::vector<std::string>& arguments);

std::vector<UniqueFd> WatchDevicesOverNetlink();
std::vector<UniqueFd> WatchKernelLog();
std::optional<std::string> CountModuleReferences();

}  // namespace gpupart
