add_library(gpupart_test_support STATIC boards.cc process.cc test_files.cc)
target_include_directories(gpupart_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(gpupart_test_support PUBLIC gpupart_base GTest::gmock)
set_source_files_properties(test_files.cc PROPERTIES COMPILE_DEFINITIONS
  "SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";BUILD_DIR=\"${PROJECT_BINARY_DIR}\";REFERENCE_DATA=\"${GPUPART_REFERENCE_DATA}\"")

# For tests that run the built daemon.
add_library(gpupart_test_daemon STATIC client.cc daemon.cc invariants.cc)
target_link_libraries(gpupart_test_daemon
  PUBLIC gpupart_test_support gpupart_kernel gpupart_sim gpupart_proto PRIVATE gpupart_helper)
add_dependencies(gpupart_test_daemon gpupartd)
