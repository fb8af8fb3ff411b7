# Programs that run only in the lab's guest, and the ctest cases that boot it. See docs/lab.md.

add_library(gpupart_lab STATIC guest_devices.cc guest_only.cc vfio_devices.cc)
target_include_directories(gpupart_lab PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(gpupart_lab PUBLIC gpupart_kernel)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
add_executable(vfio-client vfio_client.cc)
target_link_libraries(vfio-client PRIVATE gpupart_lab)

add_library(gpupart_lab_main STATIC guest_main.cc)
target_link_libraries(gpupart_lab_main PUBLIC gpupart_lab gpupart_test_support)

# lab_test(NAME SOURCES ... [LIBRARIES ...] [OPTION ...]) defines the GoogleTest program
# lab_NAME_test, and the ctest case lab.NAME, which runs all of its tests in one boot. The option is
# for scripts/lab.
function(lab_test name)
  cmake_parse_arguments(ARG "" "OPTION" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(lab_${name}_test ${ARG_SOURCES})
  target_link_libraries(lab_${name}_test PRIVATE ${ARG_LIBRARIES} gpupart_lab_main)
  add_test(NAME lab.${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/lab test ${ARG_OPTION}
    $<TARGET_FILE:lab_${name}_test>)
  # The cost has ctest start these long cases first.
  set_tests_properties(lab.${name} PROPERTIES LABELS lab SKIP_RETURN_CODE 77 TIMEOUT 1600
    COST 100 ENVIRONMENT "GPUPART_BUILD_DIR=${PROJECT_BINARY_DIR};GPUPART_LAB_TIMEOUT=1500")
endfunction()

lab_test(conformance SOURCES ../conformance/real_bed.cc emulator_test.cc
  LIBRARIES gpupart_conformance)
lab_test(registers SOURCES registers_test.cc)

add_library(gpupart_lab_operator STATIC daemon_fixture.cc operator.cc)
target_link_libraries(gpupart_lab_operator PUBLIC
  gpupart_lab gpupart_sim gpupart_test_support nlohmann_json::nlohmann_json)
add_dependencies(gpupart_lab_operator vfio-client)

lab_test(daemon SOURCES allocation_test.cc crash_test.cc sharing_test.cc health_test.cc
  LIBRARIES gpupart_lab_operator)

set_tests_properties(lab.daemon PROPERTIES LABELS "lab;sharing;observe")

lab_test(iommufd OPTION --iommufd SOURCES iommufd_test.cc LIBRARIES gpupart_lab_operator)
lab_test(nested SOURCES nested_test.cc LIBRARIES gpupart_lab_operator)
set_tests_properties(lab.nested PROPERTIES LABELS "lab;vm")

add_library(gpupart_lab_service STATIC service_fixture.cc)
target_link_libraries(gpupart_lab_service PUBLIC gpupart_lab gpupart_lab_operator)

lab_test(service OPTION --systemd SOURCES service_test.cc LIBRARIES gpupart_lab_service)
lab_test(libvirt OPTION --systemd SOURCES libvirt_test.cc LIBRARIES gpupart_lab_service)
set_tests_properties(lab.service lab.libvirt PROPERTIES FIXTURES_REQUIRED package)
set_tests_properties(lab.libvirt PROPERTIES LABELS "lab;guest")

# scripts/check-packages runs it, since it needs the last release to be built.
add_executable(lab_upgrade_test upgrade_test.cc)
target_link_libraries(lab_upgrade_test PRIVATE gpupart_lab_service gpupart_lab_main)

# With no test selected, it would harm nothing even if the guard were broken.
add_test(NAME lab.guard COMMAND lab_conformance_test --gtest_filter=-*)
set_tests_properties(lab.guard PROPERTIES LABELS unit
  PASS_REGULAR_EXPRESSION "runs only in the lab's guest" FAIL_REGULAR_EXPRESSION PASSED)
