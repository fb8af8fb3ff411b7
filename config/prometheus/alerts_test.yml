rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a restart is no outage
    interval: 1m
    input_series:
      - series: up{job="gpupart", instance="h"}
        values: 1 0 1 0x9
      - series: up{job="other", instance="o"}
        values: 0x9
    alert_rule_test:
      - {eval_time: 2m, alertname: GpupartDown}
      - {eval_time: 4m, alertname: GpupartDown}
      - eval_time: 5m
        alertname: GpupartDown
        exp_alerts:
          - exp_labels: {severity: critical, job: gpupart, instance: h}
            exp_annotations:
              summary: "gpupartd on h cannot be scraped."
              description: "Running VMs do not need it. See: systemctl status gpupartd"

  - name: a guest's word is a warning about its allocation, and no hardware fault
    interval: 1m
    input_series:
      - series: gpupart_device_health{instance="h", kind="gpu", address="a", state="faulty", reported_by="guest"}
        values: 1x5
      - series: gpupart_allocation_condition{instance="h", allocation_id="vm", type="reported"}
        values: 1x5
    alert_rule_test:
      - {eval_time: 2m, alertname: GpupartDeviceFaulty}
      - eval_time: 2m
        alertname: GpupartGuestReportsFault
        exp_alerts:
          - exp_labels: {severity: warning, instance: h, allocation_id: vm, type: reported}
            exp_annotations:
              summary: "The guest of vm on h reports a GPU fault."
              description: "See: gpupartctl show vm"

  - name: a fault fires at once, a warning and a quarantine if they last
    interval: 1m
    input_series:
      - series: gpupart_device_health{instance="h", kind="gpu", address="a", state="faulty"}
        values: 0 stale
      - series: gpupart_device_health{instance="h", kind="gpu", address="a", state="faulty", action="x"}
        values: _ 1x20
      - series: gpupart_device_health{instance="h", kind="gpu", address="b", state="unknown"}
        values: 1x20
      - series: gpupart_device_health{instance="h", kind="nic", address="c", state="warning", action="y"}
        values: 1x20
      - series: gpupart_gpu_state{instance="h", address="a", state="quarantined"}
        values: 0 1x20
    alert_rule_test:
      - {eval_time: 0m, alertname: GpupartDeviceFaulty}
      - eval_time: 1m
        alertname: GpupartDeviceFaulty
        exp_alerts:
          - exp_labels: {severity: critical, instance: h, kind: gpu, address: a, state: faulty, action: x}
            exp_annotations:
              summary: "gpu a on h has a hardware fault."
              description: "Recommended action: x. See: gpupartctl topology"
      - {eval_time: 4m, alertname: GpupartDeviceWarning}
      - eval_time: 5m
        alertname: GpupartDeviceWarning
        exp_alerts:
          - exp_labels: {severity: warning, instance: h, kind: nic, address: c, state: warning, action: "y"}
            exp_annotations:
              summary: "nic c on h needs attention."
              description: "Recommended action: y. See: gpupartctl topology"
      - {eval_time: 10m, alertname: GpupartGpuQuarantined}
      - eval_time: 11m
        alertname: GpupartGpuQuarantined
        exp_alerts:
          - exp_labels: {severity: warning, instance: h, address: a, state: quarantined}
            exp_annotations:
              summary: "GPU a on h is quarantined."
              description: "See: gpupartctl check"

  - name: a GPU is missing only from a host that answers
    interval: 1m
    input_series:
      - series: gpupart_host_info{instance="h"}
        values: 1x20
      - series: gpupart_gpu_state{instance="h", address="a", state="free"}
        values: 0 0 stale
      - series: gpupart_gpu_state{instance="h", address="b", state="free"}
        values: 0x20
      - series: gpupart_host_info{instance="down"}
        values: 1 1 stale
      - series: gpupart_gpu_state{instance="down", address="a", state="free"}
        values: 1 1 stale
    alert_rule_test:
      - {eval_time: 6m, alertname: GpupartGpuMissing}
      - eval_time: 15m
        alertname: GpupartGpuMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: h, address: a}
            exp_annotations:
              summary: "GPU a has gone from h."
              description: "It was on the PCI bus within the last day. See: dmesg"

  - name: conditions, with a wait whose reason changes
    interval: 1m
    input_series:
      - series: gpupart_allocation_condition{instance="h", allocation_id="a", tenant="t", type="degraded", reason="R"}
        values: _ 1x20
      - series: gpupart_allocation_condition{instance="h", allocation_id="b", type="waiting", reason="R"}
        values: 1x4 stale
      - series: gpupart_allocation_condition{instance="h", allocation_id="b", type="waiting", reason="S"}
        values: _x5 1x20
    alert_rule_test:
      - {eval_time: 0m, alertname: GpupartAllocationDegraded}
      - eval_time: 1m
        alertname: GpupartAllocationDegraded
        exp_alerts:
          - exp_labels: {severity: critical, instance: h, allocation_id: a, tenant: t, type: degraded, reason: R}
            exp_annotations:
              summary: "a of tenant 't' on h is degraded: R."
              description: "See: gpupartctl show a"
      - {eval_time: 14m, alertname: GpupartAllocationWaiting}
      - eval_time: 15m
        alertname: GpupartAllocationWaiting
        exp_alerts:
          - exp_labels: {severity: warning, instance: h, allocation_id: b, type: waiting}
            exp_annotations:
              summary: "b on h has been waiting for 15 minutes."
              description: "See: gpupartctl show b"

  - name: the managers
    interval: 1m
    input_series:
      - series: gpupart_fabric_manager_state{instance="h", state="unavailable"}
        values: 1 1 0x9
      - series: gpupart_fabric_manager_state{instance="h", state="wrong_mode"}
        values: 0 0 1x9
      - series: gpupart_fabric_manager_state{instance="pcie", state="not_used"}
        values: 1x9
      - series: gpupart_subnet_manager_state{instance="h", state="unavailable"}
        values: 1x9
      - series: gpupart_subnet_manager_state{instance="pcie", state="unavailable"}
        values: 0x9
    alert_rule_test:
      - {eval_time: 4m, alertname: GpupartFabricManagerDown}
      - eval_time: 5m
        alertname: GpupartFabricManagerDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: h}
            exp_annotations:
              summary: "Fabric Manager on h cannot be used."
              description: "No partition can be activated. See: gpupartctl check"
      - {eval_time: 4m, alertname: GpupartSubnetManagerDown}
      - eval_time: 5m
        alertname: GpupartSubnetManagerDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: h, state: unavailable}
            exp_annotations:
              summary: "h cannot reach its subnet manager."
              description: "No NIC can join or leave a partition. See: gpupartctl check"

  - name: calls keep failing, which neither a full host nor one burst is
    interval: 1m
    input_series:
      - series: gpupart_rpcs_total{instance="h", validate_only="false", code="INTERNAL"}
        values: 0+1x30
      - series: gpupart_rpcs_total{instance="full", validate_only="false", code="RESOURCE_EXHAUSTED"}
        values: 0+1x30
      - series: gpupart_rpcs_total{instance="burst", validate_only="false", code="INTERNAL"}
        values: 0 9x30
    alert_rule_test:
      - {eval_time: 10m, alertname: GpupartCallsFailing}
      - eval_time: 20m
        alertname: GpupartCallsFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: h}
            exp_annotations:
              summary: "Calls to gpupartd on h keep failing."
              description: "See: journalctl -u gpupartd"

  - name: three slow allocations in an hour
    interval: 1m
    input_series:
      - series: gpupart_rpc_duration_seconds_count{instance="h", method="Allocate", validate_only="false"}
        values: 0x60 5x9 6x9
      - series: gpupart_rpc_duration_seconds_bucket{instance="h", method="Allocate", validate_only="false", le="60"}
        values: 0x60 3x19
    alert_rule_test:
      - {eval_time: 65m, alertname: GpupartAllocationsSlow}
      - eval_time: 75m
        alertname: GpupartAllocationsSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: h, method: Allocate, validate_only: "false"}
            exp_annotations:
              summary: "Several allocations on h took over a minute."
              description: "gpupart_step_duration_seconds shows which step."

  - name: the kernel's log cannot be read
    interval: 1m
    input_series:
      - series: gpupart_kernel_log_readable{instance="h"}
        values: 0x10
      - series: gpupart_kernel_log_readable{instance="well"}
        values: 1x10
    alert_rule_test:
      - {eval_time: 4m, alertname: GpupartXidsUnseen}
      - eval_time: 5m
        alertname: GpupartXidsUnseen
        exp_alerts:
          - exp_labels: {severity: warning, instance: h}
            exp_annotations:
              summary: "gpupartd on h cannot read the kernel's log, and sees no Xid."
              description: "See: gpupartctl check"

  - name: a certificate runs out, and a reload is refused
    interval: 1m
    input_series:
      - series: gpupart_certificate_expiry_timestamp_seconds{instance="h", key="tls.certificate"}
        values: 1209900x10
      - series: gpupart_config_last_reload_successful{instance="h"}
        values: 1 0x9
    alert_rule_test:
      - {eval_time: 4m, alertname: GpupartCertificateExpiring}
      - eval_time: 6m
        alertname: GpupartCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: h, key: tls.certificate}
            exp_annotations:
              summary: "tls.certificate on h expires within two weeks, or has expired."
              description: "Replace it, then run: systemctl reload gpupartd"
      - {eval_time: 5m, alertname: GpupartConfigRejected}
      - eval_time: 6m
        alertname: GpupartConfigRejected
        exp_alerts:
          - exp_labels: {severity: warning, instance: h}
            exp_annotations:
              summary: "gpupartd on h refused its new config, and keeps the old one."
              description: "See: gpupartctl check"

  - interval: 1m
    input_series:
      - series: gpupart_mending_state{instance="h", state="stopped"}
        values: 0 0 1
    alert_rule_test:
      - {eval_time: 1m, alertname: GpupartMendingStopped}
      - eval_time: 2m
        alertname: GpupartMendingStopped
        exp_alerts:
          - exp_labels: {severity: critical, instance: h, state: stopped}
            exp_annotations:
              summary: "Many devices on h failed at once, and are not being mended."
              description: "Look for a common cause. See: gpupartctl events"
