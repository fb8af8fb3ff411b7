gpupart_module(core
  SOURCES ledger.cc lifecycle.cc lifecycle_undo.cc notes.cc pollers.cc quarantines.cc reconciler.cc
    receipts.cc records.cc recovery.cc reports.cc resource.cc step_runner.cc warm_pool.cc
  PUBLIC gpupart_store gpupart_topology
  PRIVATE gpupart_log)
set_target_properties(gpupart_core PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
