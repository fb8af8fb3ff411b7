gpupart_module(kernel SOURCES linux_kernel.cc PUBLIC gpupart_base PRIVATE PkgConfig::KMOD)
