gpupart_test(cli
  SOURCES allocation_commands_test.cc control_plane_commands_test.cc
    first_day_test.cc host_commands_test.cc
    requests_test.cc scripted_daemon_test.cc snapshot_test.cc tcp_test.cc usage_test.cc
  LIBRARIES gpupart_cli gpupart_test_daemon nlohmann_json::nlohmann_json
  NEEDS gpupartctl)
gpupart_test(cli_fleet LABEL fleet
  SOURCES fleet_test.cc many_hosts_test.cc
  LIBRARIES gpupart_cli gpupart_test_daemon nlohmann_json::nlohmann_json
  NEEDS gpupartctl)
