# Prometheus rules for the metrics of `vcctl metrics --serve`. Name this file under `rule_files`,
# or paste `groups` into the spec of a PrometheusRule. docs/metrics.md explains the series.
groups:
  - name: vcctl
    rules:
      - alert: VcctlIsBlind
        expr: vcctl_up == 0 or time() - vcctl_refreshed_timestamp_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: vcctl has no current view of the cluster, so its other alerts cannot fire.
      - alert: VolcanoGangsStuck
        expr: sum by (queue, cause) (vcctl_pending_gangs{verdict="stuck"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} gangs in queue {{ $labels.queue }} will never start as they are ({{ $labels.cause }})."
          description: "`vcctl diagnose pending -A` names them."
      - alert: VolcanoLongWait
        expr: vcctl_pending_oldest_seconds > 6 * 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "A gang in queue {{ $labels.queue }} has waited {{ $value | humanizeDuration }}."
      - alert: VcctlHoldLeftBehind
        expr: vcctl_hold{status=~"expired|damaged|unrecorded"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The hold on {{ $labels.target }} {{ $labels.namespace }} is {{ $labels.status }}, and still in place."
          description: "`vcctl diagnose cluster` says how to release it."
      - alert: VcctlLongHold
        expr: vcctl_hold_age_seconds{status="deliberate"} > 24 * 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.by }} has held {{ $labels.target }} {{ $labels.namespace }} for {{ $value | humanizeDuration }}."
          description: "`vcctl release {{ $labels.target }}` ends the hold."
      - alert: GpuUnhealthy
        expr: vcctl_node_unhealthy_cards > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} has {{ $value }} unhealthy cards."
          description: "`vcctl gpu cards {{ $labels.node }}` shows the pods that use them, and any fatal XID."
      - alert: GpuHeldIdle
        expr: vcctl_container_gpu_utilization_ratio < 0.01 and vcctl_container_gpus >= 0.5
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.workload }} in {{ $labels.namespace }} has not used its GPUs for two hours."
      - alert: GpuExporterDown
        expr: vcctl_gpu_exporter_up == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.exporter }} on {{ $labels.node }} gives no readings."
