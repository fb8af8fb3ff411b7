// Makes some of the guest's emulated devices read as NVIDIA parts, in sysfs and in configuration
// space. QEMU can set a device's class but not its ids, so the class selects the part. It cannot be
// unloaded.
//
// Writing a function's address to the parameter intel_gpu makes it, and VFs that it gets later,
// read as an Intel GPU, and writing "none" ends that. It keeps its driver, but could not be bound
// again.

#include <linux/module.h>
#include <linux/pci.h>

#define VIRTIO_BLOCK 0x1042
#define INTEL_HDA 0x293e
#define INTEL_FLEX_170 0x56c0
#define MAX_STAND_INS 32

static const struct part {
  u16 emulated_device;
  u16 emulated_class;
  u16 class;
  u16 device;
} parts[] = {
    {VIRTIO_BLOCK, PCI_CLASS_DISPLAY_3D, PCI_CLASS_DISPLAY_3D, 0x2330},      // H100 SXM5 80GB
    {VIRTIO_BLOCK, PCI_CLASS_DISPLAY_OTHER, PCI_CLASS_DISPLAY_3D, 0x26b9},   // L40S
    {VIRTIO_BLOCK, PCI_CLASS_BRIDGE_OTHER, PCI_CLASS_BRIDGE_OTHER, 0x22a3},  // H100 NVSwitch
    {INTEL_HDA, PCI_CLASS_MULTIMEDIA_HD_AUDIO, PCI_CLASS_MULTIMEDIA_HD_AUDIO, 0x22ba},
};

static struct stand_in {
  u16 address;
  const struct part* part;
} stand_ins[MAX_STAND_INS];
static int stand_in_count;

static struct pci_dev* intel_gpu;
static struct pci_device_id true_identity;

static struct pci_ops* emulated_ops;
static struct pci_ops stand_in_ops;

// Replaces whichever bytes of the 16-bit register at `offset` lie within a read.
static void overlay(int where, int size, u32* value, int offset, u16 content) {
  for (int byte = 0; byte < 2; ++byte) {
    const int position = offset + byte - where;
    if (position < 0 || position >= size) continue;
    *value &= ~(0xffu << 8 * position);
    *value |= (u32)(content >> 8 * byte & 0xff) << 8 * position;
  }
}

static int read_config(struct pci_bus* bus, unsigned int devfn, int where, int size, u32* value) {
  const int result = emulated_ops->read(bus, devfn, where, size, value);
  // A device that does not answer reads as all ones, and must go on doing so.
  if (result != PCIBIOS_SUCCESSFUL || *value == GENMASK(8 * size - 1, 0)) return result;
  if (intel_gpu && intel_gpu->bus == bus) {
    overlay(where, size, value, PCI_CLASS_DEVICE, PCI_CLASS_DISPLAY_OTHER);
    if (devfn == intel_gpu->devfn) {
      overlay(where, size, value, PCI_VENDOR_ID, PCI_VENDOR_ID_INTEL);
      overlay(where, size, value, PCI_DEVICE_ID, INTEL_FLEX_170);
    }
  }
  for (int index = 0; index < stand_in_count; ++index) {
    const struct part* part = stand_ins[index].part;
    if (stand_ins[index].address != PCI_DEVID(bus->number, devfn)) continue;
    overlay(where, size, value, PCI_VENDOR_ID, PCI_VENDOR_ID_NVIDIA);
    overlay(where, size, value, PCI_DEVICE_ID, part->device);
    overlay(where, size, value, PCI_CLASS_DEVICE, part->class);
    overlay(where, size, value, PCI_SUBSYSTEM_VENDOR_ID, PCI_VENDOR_ID_NVIDIA);
  }
  return result;
}

static void __init disguise(struct pci_dev* device, const struct part* part) {
  if (WARN_ON(stand_in_count == MAX_STAND_INS)) return;
  // Newer kernels have virtio-pci built in.
  device_release_driver(&device->dev);
  stand_ins[stand_in_count++] = (struct stand_in){pci_dev_id(device), part};
  // Every bus of the guest has the same operations.
  if (!emulated_ops) {
    emulated_ops = device->bus->ops;
    stand_in_ops = *emulated_ops;
    stand_in_ops.read = read_config;
  }
  pci_bus_set_ops(device->bus, &stand_in_ops);
  // Correcting what the kernel has already read saves the seconds that a rescan takes.
  device->vendor = device->subsystem_vendor = PCI_VENDOR_ID_NVIDIA;
  device->device = part->device;
  device->class = part->class << 8;
}

static int set_intel_gpu(const char* text, const struct kernel_param* parameter) {
  struct device* found = bus_find_device_by_name(&pci_bus_type, NULL, text);
  if (!found && !sysfs_streq(text, "none")) return -ENODEV;
  if (intel_gpu) {
    intel_gpu->vendor = true_identity.vendor;
    intel_gpu->device = true_identity.device;
    intel_gpu->class = true_identity.class;
    pci_dev_put(intel_gpu);
  }
  intel_gpu = found ? to_pci_dev(found) : NULL;
  if (!intel_gpu) return 0;
  true_identity = (struct pci_device_id){
      .vendor = intel_gpu->vendor, .device = intel_gpu->device, .class = intel_gpu->class};
  if (emulated_ops) pci_bus_set_ops(intel_gpu->bus, &stand_in_ops);
  intel_gpu->vendor = PCI_VENDOR_ID_INTEL;
  intel_gpu->device = INTEL_FLEX_170;
  intel_gpu->class = PCI_CLASS_DISPLAY_OTHER << 8;
  return 0;
}

static const struct kernel_param_ops intel_gpu_ops = {.set = set_intel_gpu};
module_param_cb(intel_gpu, &intel_gpu_ops, NULL, 0200);

static int __init nvidia_ids_init(void) {
  struct pci_dev* device = NULL;
  for_each_pci_dev(device) {
    for (const struct part* part = parts; part < parts + ARRAY_SIZE(parts); ++part) {
      if (device->device == part->emulated_device && device->class >> 8 == part->emulated_class) {
        disguise(device, part);
      }
    }
  }
  return 0;
}

module_init(nvidia_ids_init);
MODULE_DESCRIPTION("NVIDIA ids for the gpupart lab's emulated devices");
MODULE_LICENSE("Dual MIT/GPL");
