gpupart_test(store SOURCES store_test.cc LIBRARIES gpupart_store)
