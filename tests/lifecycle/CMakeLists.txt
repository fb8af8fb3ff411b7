gpupart_test(lifecycle
  SOURCES concurrency_test.cc gpu_identity_test.cc
  LIBRARIES gpupart_lifecycle gpupart_sim gpupart_log
  NEEDS gpupart-helper gpupart_sim_nvfm gpupart_sim_nvml)
