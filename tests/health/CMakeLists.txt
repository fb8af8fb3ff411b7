gpupart_test(health SOURCES kernel_log_test.cc watch_test.cc
  LIBRARIES gpupart_test_daemon gpupart_host NEEDS gpupart-sim LABEL observe)
