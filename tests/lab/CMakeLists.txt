# Programs that run only in the lab's guest, and the ctest cases that boot it. See docs/lab.md.

add_library(gpupart_lab STATIC guest_devices.cc guest_only.cc vfio_devices.cc)
target_include_directories(gpupart_lab PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(gpupart_lab PUBLIC gpupart_kernel)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
add_executable(vfio-client vfio_client.cc)
target_link_libraries(vfio-client PRIVATE gpupart_lab)

add_library(gpupart_lab_main STATIC guest_main.cc)
target_link_libraries(gpupart_lab_main PUBLIC gpupart_lab gpupart_test_support)

# lab_test(NAME SOURCES ... [LIBRARIES ...] [SYSTEMD]) defines the GoogleTest program lab_NAME_test,
# and the ctest case lab.NAME, which runs all of its tests in one boot.
function(lab_test name)
  cmake_parse_arguments(ARG "SYSTEMD" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(lab_${name}_test ${ARG_SOURCES})
  target_link_libraries(lab_${name}_test PRIVATE ${ARG_LIBRARIES} gpupart_lab_main)
  if(ARG_SYSTEMD)
    set(init --systemd)
  endif()
  add_test(NAME lab.${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/lab test ${init}
    $<TARGET_FILE:lab_${name}_test>)
  # The guest has two CPUs, and two guests at once are each more than twice as slow.
  set_tests_properties(lab.${name} PROPERTIES LABELS lab SKIP_RETURN_CODE 77 TIMEOUT 1000
    PROCESSORS 2 RESOURCE_LOCK lab ENVIRONMENT GPUPART_BUILD_DIR=${PROJECT_BINARY_DIR})
endfunction()

lab_test(conformance SOURCES ../conformance/real_bed.cc LIBRARIES gpupart_conformance)
