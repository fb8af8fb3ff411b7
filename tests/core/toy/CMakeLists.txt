# gpupartd with one more resource, which the sweeps in tests/faults run.
set(out ${CMAKE_CURRENT_BINARY_DIR})
generate_proto(${CMAKE_CURRENT_SOURCE_DIR} toy)
add_executable(gpupartd-with-toy toy.cc ${generated})
set_source_files_properties(${generated} PROPERTIES COMPILE_OPTIONS -w)
target_include_directories(gpupartd-with-toy SYSTEM PRIVATE ${out})
target_link_libraries(gpupartd-with-toy PRIVATE gpupart_daemon)
set_target_properties(gpupartd-with-toy PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
