gpupart_test(cli
  SOURCES scripted_daemon_test.cc usage_test.cc
  LIBRARIES gpupart_cli
  NEEDS gpupartctl)
