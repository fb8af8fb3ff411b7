# A folder may include the private headers of another.
include_directories(${PROJECT_SOURCE_DIR}/src)

# These four are libraries of their own, since some programs need them without the rest, or the rest
# without what they depend on.
add_subdirectory(kernel)
add_subdirectory(libvirt)
add_subdirectory(pkey/managers)
set(discovery pci/discovery.cc pci/libpci.cc pci/vfio_limits.cc)
gpupart_module(discovery SOURCES ${discovery}
  PUBLIC gpupart_kernel gpupart_topology PRIVATE gpupart_log PkgConfig::PCI)

# A new folder is built without a change here.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cc)
list(FILTER sources EXCLUDE REGEX "^(kernel|libvirt)/")
list(REMOVE_ITEM sources ${discovery})
gpupart_module(resources SOURCES ${sources}
  PUBLIC gpupart_allocator gpupart_core gpupart_discovery gpupart_helper
  PRIVATE gpupart_log ${CMAKE_DL_LIBS})
