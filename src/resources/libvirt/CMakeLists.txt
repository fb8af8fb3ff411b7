# Only the headers: the library is loaded at run time, on hosts that have it.
pkg_check_modules(LIBVIRT REQUIRED libvirt)

gpupart_module(libvirt SOURCES libvirt.cc session.cc
  PUBLIC gpupart_base
  PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(gpupart_libvirt SYSTEM PRIVATE ${LIBVIRT_INCLUDE_DIRS})
