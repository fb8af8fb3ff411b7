// The program behind HelperClient. Only gpupartd starts it.

#include <cstdio>
#include <string>

#include "gpupart/backend/hardware.h"
#include "gpupart/sim/machine.h"

namespace gpupart {
namespace {

absl::StatusOr<std::unique_ptr<Kernel>> MakeKernel(const std::string& mode,
                                                   const std::string& dir) {
  if (mode == "--root") return MakeLinuxKernel(dir);
  if (mode != "--simulated") return Error(Reason::kInternal, "this program is run by gpupartd");
  ASSIGN_OR_RETURN(const sim::Machine machine, sim::Machine::Open(dir));
  return machine.MakeKernel();
}

}  // namespace
}  // namespace gpupart

int main(int argc, char** argv) {
  const auto kernel = gpupart::MakeKernel(argc == 3 ? argv[1] : "", argc == 3 ? argv[2] : "");
  if (!kernel.ok()) {
    fprintf(stderr, "%s: %s\n", gpupart::kHelperName,
            std::string(kernel.status().message()).c_str());
    return 1;
  }
  gpupart::ServeHelperCalls(
      [&](const std::string& request) { return gpupart::RunHardwareJob(**kernel, request); });
  return 0;
}
