gpupart_test(base SOURCES base_test.cc docs_test.cc layers_test.cc LIBRARIES gpupart_base
  NEEDS gpupartd)
