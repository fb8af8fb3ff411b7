// A stand-in for NVIDIA's host driver, with only what gpupart meets of it: the drivers "nvidia" and
// "nvidia-nvswitch", /dev/nvidia<minor>, /proc/driver/nvidia/gpus/<address>/information, and an
// unbind that waits, unkillably, for as long as the GPU is open. It never touches the device.

#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/version.h>

#define NVIDIA_MAJOR 195
#define MAX_GPUS 32
#define POLL_MS 50

enum { PROBE_ACCEPT, PROBE_WAIT, PROBE_REFUSE };
static int probe_mode = PROBE_ACCEPT;
module_param(probe_mode, int, 0644);
MODULE_PARM_DESC(probe_mode, "Binding a GPU: 0 succeeds, 1 waits for another mode, 2 fails");

// Indexed by minor. As in the real driver, a GPU gets the lowest one that is free.
static struct gpu {
  struct pci_dev* device;
  struct proc_dir_entry* folder;
  int users;
  bool leaving;
} gpus[MAX_GPUS];
static DEFINE_MUTEX(gpus_lock);

static struct class* node_class;
static struct proc_dir_entry* gpus_folder;

static int open_gpu(struct inode* inode, struct file* file) {
  struct gpu* gpu = &gpus[iminor(inode)];
  int result = -ENODEV;
  mutex_lock(&gpus_lock);
  if (gpu->device && !gpu->leaving) {
    ++gpu->users;
    result = 0;
  }
  mutex_unlock(&gpus_lock);
  return result;
}

static int close_gpu(struct inode* inode, struct file* file) {
  mutex_lock(&gpus_lock);
  --gpus[iminor(inode)].users;
  mutex_unlock(&gpus_lock);
  return 0;
}

static const struct file_operations gpu_operations = {
    .owner = THIS_MODULE,
    .open = open_gpu,
    .release = close_gpu,
};

static int show_information(struct seq_file* out, void* unused) {
  const struct gpu* gpu = out->private;
  seq_printf(out, "Model: \t\t Stand-in\nBus Location: \t %s\nDevice Minor: \t %td\n",
             pci_name(gpu->device), gpu - gpus);
  return 0;
}

static int probe_gpu(struct pci_dev* device, const struct pci_device_id* id) {
  int minor = 0;
  struct gpu* gpu;

  while (READ_ONCE(probe_mode) == PROBE_WAIT) msleep(POLL_MS);
  if (READ_ONCE(probe_mode) == PROBE_REFUSE) return -EIO;

  mutex_lock(&gpus_lock);
  while (minor < MAX_GPUS && gpus[minor].device) ++minor;
  if (minor < MAX_GPUS) gpus[minor] = (struct gpu){.device = device};
  mutex_unlock(&gpus_lock);
  if (minor == MAX_GPUS) return -ENOSPC;

  gpu = &gpus[minor];
  pci_set_drvdata(device, gpu);
  gpu->folder = proc_mkdir(pci_name(device), gpus_folder);
  proc_create_single_data("information", 0444, gpu->folder, show_information, gpu);
  device_create(node_class, NULL, MKDEV(NVIDIA_MAJOR, minor), NULL, "nvidia%d", minor);
  return 0;
}

static void remove_gpu(struct pci_dev* device) {
  struct gpu* gpu = pci_get_drvdata(device);

  mutex_lock(&gpus_lock);
  gpu->leaving = true;
  mutex_unlock(&gpus_lock);
  while (READ_ONCE(gpu->users) > 0) msleep(POLL_MS);

  device_destroy(node_class, MKDEV(NVIDIA_MAJOR, gpu - gpus));
  proc_remove(gpu->folder);
  mutex_lock(&gpus_lock);
  gpu->device = NULL;
  mutex_unlock(&gpus_lock);
}

static int probe_nvswitch(struct pci_dev* device, const struct pci_device_id* id) { return 0; }

#define NVIDIA_CLASS(code) \
  { PCI_DEVICE(PCI_VENDOR_ID_NVIDIA, PCI_ANY_ID), .class = (code) << 8, .class_mask = ~0 }

static const struct pci_device_id gpu_ids[] = {NVIDIA_CLASS(PCI_CLASS_DISPLAY_3D), {}};
static const struct pci_device_id nvswitch_ids[] = {NVIDIA_CLASS(PCI_CLASS_BRIDGE_OTHER), {}};

static struct pci_driver gpu_driver = {
    .name = "nvidia",
    .id_table = gpu_ids,
    .probe = probe_gpu,
    .remove = remove_gpu,
};

static struct pci_driver nvswitch_driver = {
    .name = "nvidia-nvswitch",
    .id_table = nvswitch_ids,
    .probe = probe_nvswitch,
};

// Nothing is undone after a failure, since the guest does not boot without this module.
static int __init nvidia_init(void) {
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 4, 0)
  node_class = class_create(THIS_MODULE, "nvidia");
#else
  node_class = class_create("nvidia");
#endif
  if (IS_ERR(node_class)) return PTR_ERR(node_class);
  gpus_folder = proc_mkdir("gpus", proc_mkdir("driver/nvidia", NULL));
  if (!gpus_folder) return -ENOMEM;
  return __register_chrdev(NVIDIA_MAJOR, 0, MAX_GPUS, "nvidia", &gpu_operations)
             ?: pci_register_driver(&gpu_driver)
             ?: pci_register_driver(&nvswitch_driver);
}

module_init(nvidia_init);
MODULE_DESCRIPTION("Stand-in NVIDIA driver for the gpupart lab");
MODULE_LICENSE("Dual MIT/GPL");
