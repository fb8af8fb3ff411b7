gpupart_test(allocator SOURCES allocator_test.cc LIBRARIES gpupart_allocator rapidcheck)
add_subdirectory(slices)
