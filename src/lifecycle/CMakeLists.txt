gpupart_module(lifecycle
  SOURCES adoption.cc allocations.cc drift.cc fabric_watch.cc gpu_identity.cc host_checks.cc
    host_view.cc inventory.cc ledger.cc maintenance.cc pending_calls.cc reconciler.cc reports.cc step_runner.cc
    steps.cc transitions.cc
  PUBLIC gpupart_backend gpupart_store
  PRIVATE gpupart_log)
add_subdirectory(domains)
