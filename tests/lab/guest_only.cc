#include "lab/guest_only.h"

#include <cstdlib>
#include <iostream>

#include "gpupart/base/files.h"

namespace gpupart::lab {

void RequireGuest() {
  if (ReadAttribute("/sys/class/dmi/id/product_name") == "gpupart-lab") return;
  std::cerr << "This program takes over PCI devices, so it runs only in the lab's guest. "
               "Use: scripts/lab run COMMAND\n";
  std::exit(2);
}

}  // namespace gpupart::lab
