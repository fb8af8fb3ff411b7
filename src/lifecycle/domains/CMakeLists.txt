target_sources(gpupart_lifecycle PRIVATE attachments.cc domain_index.cc domain_watch.cc guard.cc
  guest_for.cc removal.cc start_check.cc)
target_link_libraries(gpupart_lifecycle PUBLIC gpupart_guest gpupart_libvirt)
