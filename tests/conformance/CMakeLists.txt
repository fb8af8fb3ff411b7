# One suite, linked twice: here against the simulator, and in ../lab against the real kernel.
add_library(gpupart_conformance OBJECT
  binding_test.cc group_test.cc kernel_fixture.cc mdev_test.cc nic_test.cc reset_test.cc
  slices_test.cc sriov_test.cc)
target_link_libraries(gpupart_conformance PUBLIC gpupart_resources gpupart_test_support)

gpupart_test(conformance SOURCES simulated_bed.cc LIBRARIES gpupart_conformance gpupart_sim)
