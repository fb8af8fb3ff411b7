add_library(gpupart_slice_hosts STATIC hosts.cc)
target_link_libraries(gpupart_slice_hosts PUBLIC gpupart_allocator)

gpupart_test(slice_planner LABEL sharing
  SOURCES menu_test.cc properties_test.cc rules_test.cc LIBRARIES gpupart_slice_hosts)
