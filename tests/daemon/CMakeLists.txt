gpupart_test(daemon
  SOURCES allocation_test.cc hosts_test.cc service_test.cc
  LIBRARIES gpupart_test_daemon
  LABEL daemon)
gpupart_test(config SOURCES config_test.cc LIBRARIES gpupart_daemon)
