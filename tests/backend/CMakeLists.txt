gpupart_test(discovery
  SOURCES captures_test.cc discovery_test.cc LIBRARIES gpupart_backend gpupart_sim)
