#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gpupart {

// How the host had a PCI function set up before it was taken: all that is needed to give it back.
struct HostSetup {
  // Empty if it had no driver. Absent if nobody knows; the kernel then chooses.
  std::optional<std::string> driver;
  std::string driver_override;
  // Absent if the kernel does not list them.
  std::optional<std::vector<std::string>> reset_methods;
  bool persistence_mode = false;
  // It is not turned on again.
  bool mig_mode = false;
};

}  // namespace gpupart
