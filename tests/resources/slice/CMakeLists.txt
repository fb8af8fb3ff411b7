gpupart_test(slice_backend LABEL sharing
  SOURCES faults_test.cc host_test.cc mig_test.cc slice_fixture.cc stand_in_test.cc vgpu_test.cc
  LIBRARIES gpupart_resources gpupart_sim gpupart_sim_nvml
  NEEDS gpupart-helper gpupart-sim gpupart_sim_library gpupart_sim_nvfm)
target_include_directories(slice_backend_test PRIVATE ${PROJECT_SOURCE_DIR}/src/resources/nvidia)

gpupart_test(nvml_header LABEL sharing SOURCES nvml_header_test.cc)
target_compile_definitions(nvml_header_test PRIVATE COMPILER="${CMAKE_CXX_COMPILER}")
