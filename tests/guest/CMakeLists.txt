find_package(pugixml REQUIRED)

add_library(gpupart_guest_hosts STATIC hosts.cc)
target_link_libraries(gpupart_guest_hosts PUBLIC
  gpupart_guest gpupart_resources gpupart_sim gpupart_test_support pugixml::pugixml)

gpupart_test(guest LABEL guest
  SOURCES domain_test.cc formats_test.cc in_guest_test.cc owners_settings_test.cc
    real_libvirt_test.cc shapes_test.cc slice_test.cc
  LIBRARIES gpupart_guest_hosts nlohmann_json::nlohmann_json)

gpupart_test(rendering LABEL guest
  SOURCES real_nccl_test.cc render_test.cc
  LIBRARIES gpupart_guest_hosts gpupart_test_daemon
  NEEDS gpupartctl)

add_library(gpupart_test_libvirtd STATIC libvirtd_fixture.cc)
target_link_libraries(gpupart_test_libvirtd PUBLIC gpupart_guest_hosts gpupart_test_daemon)

# One ctest case, so that libvirt probes QEMU once.
gpupart_test(libvirtd NO_DISCOVER
  SOURCES attach_test.cc hook_test.cc
  LIBRARIES gpupart_test_libvirtd
  NEEDS gpupartctl)
add_test(NAME guest.libvirtd COMMAND libvirtd_test)
set_tests_properties(guest.libvirtd PROPERTIES LABELS guest TIMEOUT 900
  SKIP_REGULAR_EXPRESSION "needs libvirt-clients")
