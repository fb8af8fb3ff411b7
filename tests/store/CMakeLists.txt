gpupart_test(store SOURCES journal_test.cc store_test.cc LIBRARIES gpupart_store)
