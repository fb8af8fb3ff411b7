#include "gpupart/lifecycle/domain_guard.h"

namespace gpupart {

absl::Status ClearOfDomains(Host&, const Record&, IfNamed, const std::string&) {
  return absl::OkStatus();
}

}  // namespace gpupart
