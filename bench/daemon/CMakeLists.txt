set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)

add_library(gpupart_bench STATIC caller.cc figures.cc)
target_link_libraries(gpupart_bench PUBLIC gpupart_proto gpupart_base)

add_executable(simulated_bench hosts.cc simulated_bench.cc watching.cc)
target_link_libraries(simulated_bench
  PRIVATE gpupart_bench gpupart_test_daemon gpupart_resources gpupart_store)

add_executable(lab_bench lab_bench.cc)
target_link_libraries(lab_bench PRIVATE gpupart_bench gpupart_lab gpupart_lab_operator gpupart_resources)
add_dependencies(lab_bench gpupartd)
