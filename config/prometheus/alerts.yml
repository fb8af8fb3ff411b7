# Alert rules for gpupartd. After a change, run: promtool test rules alerts_test.yml
groups:
  - name: gpupart
    rules:
      - alert: GpupartDown
        expr: up{job="gpupart"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "gpupartd on {{ $labels.instance }} cannot be scraped."
          description: "Running VMs do not need it. See: systemctl status gpupartd"

      - alert: GpupartDeviceFaulty
        expr: gpupart_device_health{state="faulty", reported_by=""} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.address }} on {{ $labels.instance }} has a hardware fault."
          description: "Recommended action: {{ $labels.action }}. See: gpupartctl topology"

      - alert: GpupartDeviceWarning
        expr: gpupart_device_health{state="warning", reported_by=""} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.address }} on {{ $labels.instance }} needs attention."
          description: "Recommended action: {{ $labels.action }}. See: gpupartctl topology"

      - alert: GpupartGpuQuarantined
        expr: gpupart_gpu_state{state="quarantined"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.address }} on {{ $labels.instance }} is quarantined."
          description: "See: gpupartctl check"

      - alert: GpupartMendingStopped
        expr: gpupart_mending_state{state="stopped"} == 1
        labels: {severity: critical}
        annotations:
          summary: "Many devices on {{ $labels.instance }} failed at once, and are not being mended."
          description: "Look for a common cause. See: gpupartctl events"

      - alert: GpupartXidsUnseen
        expr: gpupart_kernel_log_readable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "gpupartd on {{ $labels.instance }} cannot read the kernel's log, and sees no Xid."
          description: "See: gpupartctl check"

      # Every GPU has this series, at 0 or 1, for as long as it is on the bus.
      - alert: GpupartGpuMissing
        expr: |
          max without (state) (max_over_time(gpupart_gpu_state{state="free"}[1d]))
            unless on (job, instance, address) gpupart_gpu_state
            and on (job, instance) gpupart_host_info
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.address }} has gone from {{ $labels.instance }}."
          description: "It was on the PCI bus within the last day. See: dmesg"

      - alert: GpupartAllocationDegraded
        expr: gpupart_allocation_condition{type="degraded"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.allocation_id }} of tenant '{{ $labels.tenant }}' on {{ $labels.instance }} is degraded: {{ $labels.reason }}."
          description: "See: gpupartctl show {{ $labels.allocation_id }}"

      # A tenant can say what it likes, so its word pages nobody.
      - alert: GpupartGuestReportsFault
        expr: gpupart_allocation_condition{type="reported"} == 1
        labels: {severity: warning}
        annotations:
          summary: "The guest of {{ $labels.allocation_id }} on {{ $labels.instance }} reports a GPU fault."
          description: "See: gpupartctl show {{ $labels.allocation_id }}"

      - alert: GpupartAllocationWaiting
        expr: max without (reason) (gpupart_allocation_condition{type="waiting"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.allocation_id }} on {{ $labels.instance }} has been waiting for 15 minutes."
          description: "See: gpupartctl show {{ $labels.allocation_id }}"

      # It can take minutes to start after a boot.
      - alert: GpupartFabricManagerDown
        expr: max without (state) (gpupart_fabric_manager_state{state=~"unavailable|wrong_mode"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Fabric Manager on {{ $labels.instance }} cannot be used."
          description: "No partition can be activated. See: gpupartctl check"

      - alert: GpupartSubnetManagerDown
        expr: gpupart_subnet_manager_state{state="unavailable"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its subnet manager."
          description: "No NIC can join or leave a partition. See: gpupartctl check"

      - alert: GpupartCallsFailing
        expr: |
          sum by (job, instance) (rate(gpupart_rpcs_total{validate_only="false", code=~"INTERNAL|UNAVAILABLE|DATA_LOSS"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls to gpupartd on {{ $labels.instance }} keep failing."
          description: "See: journalctl -u gpupartd"

      # A count of the calls over the limit, since a host has too few for a quantile.
      - alert: GpupartAllocationsSlow
        expr: |
          increase(gpupart_rpc_duration_seconds_count{method="Allocate", validate_only="false"}[1h])
            - ignoring (le) increase(gpupart_rpc_duration_seconds_bucket{method="Allocate", validate_only="false", le=~"60|60.0"}[1h])
            > 2.5
        labels: {severity: warning}
        annotations:
          summary: "Several allocations on {{ $labels.instance }} took over a minute."
          description: "gpupart_step_duration_seconds shows which step."

      - alert: GpupartCertificateExpiring
        expr: gpupart_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }} on {{ $labels.instance }} expires within two weeks, or has expired."
          description: "Replace it, then run: systemctl reload gpupartd"

      - alert: GpupartConfigRejected
        expr: gpupart_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "gpupartd on {{ $labels.instance }} refused its new config, and keeps the old one."
          description: "See: gpupartctl check"
