gpupart_test(hand_over SOURCES operator_checks_test.cc records_test.cc verification_test.cc
  LIBRARIES gpupart_test_daemon gpupart_host NEEDS gpupartctl LABEL faults)
