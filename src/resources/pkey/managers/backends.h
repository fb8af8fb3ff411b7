#pragma once

#include <memory>

#include "gpupart/resources/pkey/subnet_manager_options.h"

namespace gpupart {

absl::StatusOr<std::unique_ptr<SubnetManager>> MakeUfm(const UfmOptions& options,
                                                       Milliseconds limit);
absl::StatusOr<std::unique_ptr<SubnetManager>> MakeOpenSmClient(const OpenSmOptions& options,
                                                                Milliseconds limit);

}  // namespace gpupart
