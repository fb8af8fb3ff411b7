gpupart_test(chaos
  SOURCES adversary.cc books.cc chaos_test.cc tenant.cc
  LIBRARIES gpupart_test_daemon
  LABEL faults)
