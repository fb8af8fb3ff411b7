# These take the build tree as it is, so every target must have been built.

gpupart_test(install SOURCES install_test.cc LABEL install)
target_compile_definitions(install_test PRIVATE CMAKE_COMMAND="${CMAKE_COMMAND}")

add_test(NAME package.make
  COMMAND ${CMAKE_CPACK_COMMAND} --config ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
set_tests_properties(package.make PROPERTIES LABELS install FIXTURES_SETUP package)

gpupart_test(package SOURCES package_test.cc NO_DISCOVER)
target_compile_definitions(package_test PRIVATE PACKAGE_FILE="${GPUPART_PACKAGE_FILE}")
add_test(NAME package.contents COMMAND package_test)
set_tests_properties(package.contents PROPERTIES LABELS install FIXTURES_REQUIRED package)
