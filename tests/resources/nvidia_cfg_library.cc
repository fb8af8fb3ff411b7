// Gives NVIDIA's persistence daemon one GPU, and notes in /run/opened what the daemon opens.

#include <cstdio>
#include <cstdlib>

namespace {

struct PciDevice {
  int domain;
  int bus;
  int slot;
  int function;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {

int nvCfgGetPciDevices(int* count, PciDevice** devices) {
  *count = 1;
  *devices = static_cast<PciDevice*>(malloc(sizeof(PciDevice)));
  **devices = {1, 0x3b, 2, 0};
  return 1;
}

int nvCfgOpenPciDevice(int domain, int bus, int slot, int function, void** handle) {
  FILE* note = fopen("/run/opened", "w");
  fprintf(note, "%04x:%02x:%02x.%x", domain, bus, slot, function);
  fclose(note);
  *handle = nullptr;
  return 1;
}

int nvCfgCloseDevice(void* /*handle*/) { return 1; }
}
// NOLINTEND(readability-identifier-naming)
