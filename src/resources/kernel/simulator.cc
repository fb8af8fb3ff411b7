#include "gpupart/resources/kernel/simulator.h"

#include <dlfcn.h>

#include "gpupart/base/status.h"

namespace gpupart {

absl::StatusOr<const Simulator*> LoadSimulator(const std::string& private_dir) {
  void* library = dlopen((private_dir + "/sim/libgpupart-sim.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  if (const void* entry = library != nullptr ? dlsym(library, "gpupart_simulator") : nullptr)
    return static_cast<const Simulator*>(entry);
  return Error(Reason::kBadConfiguration, "cannot load the simulator: ", dlerror(),
               "; reinstall gpupart");
}

}  // namespace gpupart
