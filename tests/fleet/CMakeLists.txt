add_library(gpupart_test_cluster STATIC cluster.cc node.cc)
target_link_libraries(gpupart_test_cluster PUBLIC gpupart_dra gpupart_test_daemon)
add_dependencies(gpupart_test_cluster gpupart-dra)

gpupart_test(dra SOURCES dra_test.cc LIBRARIES gpupart_dra gpupart_test_daemon NEEDS gpupart-dra
  LABEL fleet)

# One ctest case, so that each control plane starts once.
gpupart_test(kubernetes NO_DISCOVER SOURCES alpha_features_test.cc kubernetes_test.cc
  LIBRARIES gpupart_test_cluster)
add_test(NAME fleet.kubernetes COMMAND kubernetes_test)
set_tests_properties(fleet.kubernetes PROPERTIES LABELS fleet TIMEOUT 900
  SKIP_REGULAR_EXPRESSION "needs GPUPART_KUBERNETES_BIN")
