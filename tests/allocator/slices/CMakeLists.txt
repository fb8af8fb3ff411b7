gpupart_test(slice_planner LABEL sharing
  SOURCES hosts.cc properties_test.cc rules_test.cc LIBRARIES gpupart_allocator)
