// For the guests of tests/vm, which have shared-memory devices in the place of passed ones. Each
// takes the identity that is written at the start of its large BAR, so one whose BAR is not mapped
// gets none.

#include <linux/io.h>
#include <linux/module.h>
#include <linux/pci.h>

#define IVSHMEM 0x1110
#define SHARED_BAR 2

static int __init stand_ins_init(void) {
  struct pci_dev* device = NULL;
  for_each_pci_dev(device) {
    void __iomem* identity;
    if (device->vendor != PCI_VENDOR_ID_REDHAT_QUMRANET || device->device != IVSHMEM) continue;
    identity = pci_enable_device_mem(device) == 0 ? pci_iomap(device, SHARED_BAR, 8) : NULL;
    if (!identity) continue;
    device->vendor = ioread16(identity);
    device->device = ioread16(identity + 2);
    device->class = ioread16(identity + 4) << 8;
    // The bus of the host's device that it stands for.
    device->subsystem_device = ioread16(identity + 6);
    pci_iounmap(device, identity);
  }
  return 0;
}
module_init(stand_ins_init);

MODULE_DESCRIPTION("Identities for the stand-in devices of gpupart's test guests");
MODULE_LICENSE("Dual MIT/GPL");
