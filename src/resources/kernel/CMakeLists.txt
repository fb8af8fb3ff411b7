pkg_check_modules(NL REQUIRED IMPORTED_TARGET GLOBAL libnl-3.0)

gpupart_module(kernel
  SOURCES huge_pages.cc iommufd.cc linux_kernel.cc linux_watch.cc persistence_rpc.cc program.cc
    simulator.cc sysfs.cc vfio_registers.cc vf_netlink.cc
  PUBLIC gpupart_topology
  PRIVATE PkgConfig::KMOD PkgConfig::NL ${CMAKE_DL_LIBS})
