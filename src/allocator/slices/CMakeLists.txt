target_sources(gpupart_allocator PRIVATE
  by_name.cc by_need.cc menu.cc mig_layout.cc place.cc products.cc room.cc slices.cc)
