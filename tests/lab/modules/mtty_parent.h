// Included ahead of the kernel's sample driver mtty. With parent=0000:43:00.0 the sample offers its
// mediated devices under that PCI function, as a vGPU driver would, rather than under its own
// device.

#include <linux/mdev.h>
#include <linux/module.h>
#include <linux/pci.h>

static char* lab_parent_name;
module_param_named(parent, lab_parent_name, charp, 0444);

static inline int lab_register_parent(struct mdev_parent* parent, struct device* own,
                                      struct mdev_driver* driver, struct mdev_type** types,
                                      unsigned int count) {
  // The reference is never dropped: no device leaves the lab's guest.
  struct device* device =
      lab_parent_name ? bus_find_device_by_name(&pci_bus_type, NULL, lab_parent_name) : own;
  return device ? mdev_register_parent(parent, device, driver, types, count) : -ENODEV;
}

#define mdev_register_parent lab_register_parent
