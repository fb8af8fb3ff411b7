gpupart_test(faults
  SOURCES fabric_test.cc hand_over_test.cc hardware_test.cc linked_gpus_test.cc
    not_seeing_test.cc operator_test.cc reboot_test.cc resize_sweep_test.cc
    stalls_test.cc state_test.cc sweep_test.cc warm_pool_test.cc
  LIBRARIES gpupart_test_daemon gpupart_host gpupart_log
  NEEDS gpupartd-with-toy
  LABEL faults)
