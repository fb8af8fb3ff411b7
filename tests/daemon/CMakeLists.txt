gpupart_test(daemon
  SOURCES allocation_test.cc hosts_test.cc lost_state_test.cc real_driver_test.cc service_test.cc
    serving_status_test.cc
  LIBRARIES gpupart_test_daemon gpupart_config
  LABEL daemon)
gpupart_test(control_plane
  SOURCES control_plane_test.cc reload_test.cc resize_test.cc
  LIBRARIES gpupart_test_daemon gpupart_config
  LABEL daemon)
gpupart_test(config SOURCES config_test.cc LIBRARIES gpupart_daemon)
gpupart_test(nics SOURCES nic_test.cc pairing_test.cc LIBRARIES gpupart_test_daemon gpupart_allocator LABEL guest)
gpupart_test(sharing
  SOURCES container_test.cc migration_test.cc slice_test.cc
  LIBRARIES gpupart_test_daemon nlohmann_json::nlohmann_json
  NEEDS gpupartctl gpupart-sim
  LABEL sharing)
