// Stands in for a VM: vfio-client [--hold] [--iommufd] ADDRESS...
// Prints "ready" once it has every device. With --hold it then keeps them until it is killed.

#include <unistd.h>

#include <iostream>

#include "lab/guest_only.h"
#include "lab/vfio_devices.h"

namespace gpupart::lab {
namespace {

absl::Status Run(const std::vector<std::string>& arguments) {
  bool hold = false;
  auto* open = OpenVfioDevices;
  std::vector<PciAddress> devices;
  for (const std::string& argument : arguments) {
    if (argument == "--hold") {
      hold = true;
    } else if (argument == "--iommufd") {
      open = OpenThroughIommufd;
    } else {
      ASSIGN_OR_RETURN(devices.emplace_back(), PciAddress::Parse(argument));
    }
  }
  if (devices.empty())
    return Error(Reason::kInvalidRequest, "give [--hold] [--iommufd] ADDRESS...");
  ASSIGN_OR_RETURN(const std::vector<UniqueFd> held, open(devices));
  std::cout << "ready\n" << std::flush;
  if (hold) pause();
  return absl::OkStatus();
}

}  // namespace
}  // namespace gpupart::lab

int main(int argc, char** argv) {
  gpupart::lab::RequireGuest();
  const absl::Status status = gpupart::lab::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << "vfio-client: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
