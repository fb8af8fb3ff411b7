#pragma once

#include <string>

#include "gpupart/lifecycle/host.h"

namespace gpupart {

enum class IfNamed { kRefuse, kDetach };

// Succeeds once no libvirt domain could start on the record's devices. Comes before they are given
// up, with the record's lease held. While libvirt is on the host but does not answer, that cannot
// be known, and it fails with kLibvirtUnavailable. It never changes a running domain's devices.
absl::Status ClearOfDomains(Host& host, const Record& record, IfNamed if_named,
                            const std::string& caller);

}  // namespace gpupart
