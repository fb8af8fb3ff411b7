target_sources(gpupart_lifecycle PRIVATE guard.cc)
