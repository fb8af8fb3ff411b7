#include "backends.h"
#include "gpupart/http/client.h"

namespace gpupart {

absl::StatusOr<std::unique_ptr<SubnetManager>> MakeSubnetManager(
    const SubnetManagerOptions& options) {
  if (options.ufm) {
    RETURN_IF_ERROR(HttpClient::CheckLibrary());
    return MakeUfm(*options.ufm, options.limit);
  }
  if (options.opensm) return MakeOpenSmClient(*options.opensm, options.limit);
  return Error(Reason::kBadConfiguration, "network.subnet_manager names no subnet manager");
}

}  // namespace gpupart
