// The program behind Helpers. Only gpupartd starts it.
#include <filesystem>

#include "gpupart/base/files.h"
#include "gpupart/base/processes.h"
#include "gpupart/base/status.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/kernel/simulator.h"

namespace gpupart {
namespace {

absl::StatusOr<std::unique_ptr<Kernel>> KernelFor(const std::string& mode, const std::string& dir) {
  if (mode == "--root") return MakeLinuxKernel(dir);
  if (mode != "--simulated") return Error(Reason::kInternal, "this program is run by gpupartd");
  ASSIGN_OR_RETURN(
      const Simulator* simulator,
      LoadSimulator(std::filesystem::path(LinkTarget("/proc/self/exe")).parent_path()));
  return simulator->make_kernel(dir);
}

}  // namespace
}  // namespace gpupart

int main(int argc, char** argv) {
  const auto kernel = gpupart::KernelFor(argc == 3 ? argv[1] : "", argc == 3 ? argv[2] : "");
  if (!kernel.ok()) {
    fprintf(stderr, "%s: %s\n", gpupart::kHelperName,
            std::string(kernel.status().message()).c_str());
    return 1;
  }
  gpupart::Helpers::Serve(**kernel);
  return 0;
}
