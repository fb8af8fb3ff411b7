gpupart_module(api
  SOURCES admission.cc event_cursor.cc health_report.cc history_calls.cc host_service.cc render.cc requests.cc
    responses.cc server.cc shared_work.cc slice_responses.cc unix_listener.cc
  PUBLIC gpupart_host
  PRIVATE gpupart_commit gpupart_log gpupart_proto)
add_subdirectory(metrics)
