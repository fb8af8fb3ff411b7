gpupart_module(host
  SOURCES adoption.cc agents/agent_report.cc agents/agent_socket.cc agents/agents.cc allocations.cc
    checks/checks.cc checks/gpudirect_check.cc checks/libvirt_check.cc checks/network_checks.cc
    checks/preflight.cc container_start.cc domains/attachments.cc domains/domain_index.cc
    domains/domain_warnings.cc domains/domain_watch.cc domains/guest_for.cc domains/refill.cc
    domains/removal.cc domains/start_check.cc fabric_watch.cc fit.cc foreign_use.cc gpu_watch.cc
    hand_over/baseline.cc hand_over/known_parts.cc hand_over/operator_checks.cc hand_over/usage.cc
    hand_over/verification.cc health/faults.cc health/findings.cc health/health.cc
    health/mend_rules.cc health/mender.cc health/watch_bus.cc health/watch_log.cc
    health/watch_nvlinks.cc host_status.cc maintenance.cc migration.cc neighbours.cc
    network_plan.cc observer.cc planning.cc resize.cc slice_status.cc state_file.cc terms.cc ttls.cc
    update.cc warm_watch.cc
  PUBLIC gpupart_guest gpupart_libvirt gpupart_resources
  PRIVATE gpupart_log nlohmann_json::nlohmann_json)
