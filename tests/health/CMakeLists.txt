gpupart_test(health
  SOURCES agent_report_test.cc agent_test.cc announcements_test.cc kernel_log_test.cc
    mending_test.cc other_makers_test.cc path_test.cc watch_bus_test.cc watch_hand_over_test.cc
    watch_reports_test.cc watch_test.cc
  LIBRARIES gpupart_test_daemon gpupart_host NEEDS gpupart-sim LABEL observe)
