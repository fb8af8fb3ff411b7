gpupart_test(discovery
  SOURCES captures_test.cc discovery_test.cc gpu_identity_test.cc
  LIBRARIES gpupart_resources gpupart_sim)

add_library(nvidia_cfg SHARED nvidia_cfg_library.cc)
set_target_properties(nvidia_cfg PROPERTIES OUTPUT_NAME nvidia-cfg SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# NVIDIA's own program loads it, and has no sanitizer's runtime.
target_compile_options(nvidia_cfg PRIVATE -fno-sanitize=all)
target_link_options(nvidia_cfg PRIVATE -fno-sanitize=all)
gpupart_test(driver
  SOURCES driver_gate_test.cc holder_roles_test.cc nvidia_parts_test.cc persistence_rpc_test.cc
  LIBRARIES gpupart_resources ${CMAKE_DL_LIBS} NEEDS nvidia_cfg)
target_compile_definitions(driver_test PRIVATE NVIDIA_CFG_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")

add_subdirectory(slice)
