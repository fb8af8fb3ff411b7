target_sources(gpupart_lifecycle PRIVATE guard.cc guest_for.cc)
target_link_libraries(gpupart_lifecycle PUBLIC gpupart_guest)
