# A real kubelet and containerd in the lab's guest. See docs/kubernetes.md.
gpupart_test(kubelet NO_DISCOVER SOURCES kubelet_test.cc lab_node.cc
  LIBRARIES gpupart_test_cluster NEEDS gpupart-dra gpupartctl vfio-client)
add_test(NAME kubelet.pods COMMAND kubelet_test)
set_tests_properties(kubelet.pods PROPERTIES LABELS kubelet TIMEOUT 1800 COST 200
  SKIP_REGULAR_EXPRESSION "Skipped")
