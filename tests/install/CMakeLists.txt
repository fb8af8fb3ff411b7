# These take the build tree as it is, so every target must have been built.

gpupart_test(install SOURCES install_test.cc LABEL install)
target_compile_definitions(install_test PRIVATE CMAKE_COMMAND="${CMAKE_COMMAND}")

gpupart_test(package SOURCES package_test.cc NO_DISCOVER)
if(GPUPART_PORTABLE)
  add_test(NAME package.make COMMAND ${PROJECT_SOURCE_DIR}/cmake/package/assemble
    ${PROJECT_BINARY_DIR} ${PROJECT_BINARY_DIR}/package)
  set_tests_properties(package.make PROPERTIES LABELS install FIXTURES_SETUP package)
  add_test(NAME package.contents COMMAND package_test)
else()
  add_test(NAME package.contents COMMAND echo "Skipped: the packages are built on Debian 12")
endif()
set_tests_properties(package.contents PROPERTIES LABELS install FIXTURES_REQUIRED package
  SKIP_REGULAR_EXPRESSION "^Skipped: ")
