gpupart_test(sim
  SOURCES description_test.cc kernel_test.cc machine_test.cc stand_in_test.cc
  LIBRARIES gpupart_kernel gpupart_sim gpupart_sim_nvfm gpupart_sim_nvml PkgConfig::PCI
  NEEDS gpupart-sim)
target_include_directories(sim_test PRIVATE ${PROJECT_SOURCE_DIR}/src/sim)
