# gpupart_module(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]) defines the library gpupart_NAME.
function(gpupart_module name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(gpupart_${name} STATIC ${ARG_SOURCES})
  target_include_directories(gpupart_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(gpupart_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# gpupart_test(NAME SOURCES ... LIBRARIES ... [LABEL label] [NEEDS targets...] [NO_DISCOVER])
# defines the GoogleTest program NAME_test, and one ctest case for each of its tests.
function(gpupart_test name)
  cmake_parse_arguments(ARG "NO_DISCOVER" "LABEL" "SOURCES;LIBRARIES;NEEDS" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  set_target_properties(${name}_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
  target_link_libraries(${name}_test PRIVATE
    ${ARG_LIBRARIES} gpupart_test_support GTest::gmock_main)
  if(ARG_NEEDS)
    add_dependencies(${name}_test ${ARG_NEEDS})
  endif()
  if(NOT ARG_LABEL)
    set(ARG_LABEL unit)
  endif()
  if(NOT ARG_NO_DISCOVER)
    gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
      PROPERTIES LABELS ${ARG_LABEL} TIMEOUT 900)
  endif()
endfunction()
