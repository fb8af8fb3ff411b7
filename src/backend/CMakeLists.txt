gpupart_module(kernel SOURCES linux_kernel.cc PUBLIC gpupart_base PRIVATE PkgConfig::KMOD)

gpupart_module(backend
  SOURCES acs.cc discovery.cc fabric_manager.cc hardware.cc hardware_jobs.cc helper_locks.cc
    helper_process.cc holders.cc libpci.cc nvml.cc sysfs.cc vfio_binding.cc vfio_reset.cc
  PUBLIC gpupart_kernel gpupart_topology
  PRIVATE PkgConfig::PCI nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
