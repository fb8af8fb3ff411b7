gpupart_module(api
  SOURCES admission.cc allocation_responses.cc config_checks.cc device_responses.cc
    event_stream.cc health_report.cc history_calls.cc host_service.cc listing.cc mutual_tls.cc
    render.cc requests.cc responses.cc server.cc serving_status.cc shared_work.cc slice_responses.cc
    unix_listener.cc
  PUBLIC gpupart_config gpupart_host
  PRIVATE gpupart_commit gpupart_log gpupart_proto)
add_subdirectory(metrics)
