pkg_check_modules(DASHBOARD REQUIRED IMPORTED_TARGET cpp-httplib)

gpupart_test(dashboard LABEL observe
  SOURCES dashboard_test.cc
  LIBRARIES gpupart_dashboard gpupart_test_daemon PkgConfig::DASHBOARD nlohmann_json::nlohmann_json
  NEEDS gpupartctl)
target_include_directories(dashboard_test PRIVATE ${PROJECT_SOURCE_DIR}/src)

add_test(NAME dashboard.page COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-page-test)
set_tests_properties(dashboard.page PROPERTIES LABELS observe SKIP_RETURN_CODE 77 TIMEOUT 900
  PROCESSORS 2 ENVIRONMENT GPUPART_BUILD_DIR=${PROJECT_BINARY_DIR})
