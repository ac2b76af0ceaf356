# Alert rules for sidecar. Each has an entry in docs/guides/runbooks.md, and a test in alerts.test.yml.
groups:
  - name: sidecar-sandboxes
    rules:
      - alert: SidecarSandboxContained
        expr: |-
          sidecar_sandbox_tripped and ignoring (cause, state) sidecar_sandbox_state{state="paused"} == 1
          or on (instance, profile) sidecar_sandboxes{state="paused", breaker="open"} > 0
        labels: { severity: warning }
        annotations:
          summary: '{{ or $labels.sandbox "A sandbox" }} of the profile {{ $labels.profile }} is paused on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarsandboxcontained

      - alert: SidecarSandboxKilled
        expr: increase(sidecar_responses_total{action="kill", outcome="done"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'A sandbox of the profile {{ $labels.profile }} was killed on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarsandboxkilled

      - alert: SidecarAgentLooping
        expr: sum without (level) (increase(sidecar_loop_alerts_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: 'An agent of the profile {{ $labels.profile }} repeats commands with no progress on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecaragentlooping

      - alert: SidecarCommandEnded
        expr: increase(sidecar_responses_total{action="end_command", outcome="done"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'A command was ended in a sandbox of the profile {{ $labels.profile }} on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarcommandended

      - alert: SidecarContainmentFailing
        expr: sidecar_sandboxes{state="running", breaker="open"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'A tripped sandbox of the profile {{ $labels.profile }} still runs on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarcontainmentfailing

      - alert: SidecarContainmentSlow
        expr: histogram_quantile(0.9, sum without (profile) (rate(sidecar_containment_duration_seconds_bucket[30m]))) > 1
        labels: { severity: warning }
        annotations:
          summary: 'Containing a sandbox takes more than a second on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarcontainmentslow

      - alert: SidecarBaselineDisarmed
        expr: sidecar_baseline_disarmed == 1
        labels: { severity: warning }
        annotations:
          summary: 'A baseline of the profile {{ $labels.profile }} tripped too many sandboxes on {{ $labels.instance }}, and is disarmed.'
          runbook: docs/guides/runbooks.md#sidecarbaselinedisarmed

      - alert: SidecarBaselineStalled
        expr: sidecar_baseline_stalled{reason=~"unmeasured|held|alerting"} == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: 'A baseline of the profile {{ $labels.profile }} learns nothing on {{ $labels.instance }} ({{ $labels.reason }}).'
          runbook: docs/guides/runbooks.md#sidecarbaselinestalled

  - name: sidecar-daemon
    rules:
      - alert: SidecarDown
        expr: up{job="sidecar"} == 0 or absent(up{job="sidecar"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'sidecar does not answer on {{ or $labels.instance "any host" }}.'
          runbook: docs/guides/runbooks.md#sidecardown

      - alert: SidecarNotReady
        expr: sidecar_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'sidecar might miss a sandbox on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarnotready

      - alert: SidecarGatewayDown
        expr: sidecar_gateway_up == 0 or increase(sidecar_gateway_restarts_total[10m]) > 3
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'The gateway is down or keeps restarting on {{ $labels.instance }}, and inspected hosts are refused meanwhile.'
          runbook: docs/guides/runbooks.md#sidecargatewaydown

      - alert: SidecarNearlyFull
        expr: sum without (profile, state, breaker) (sidecar_sandboxes{state!="stopped"}) > 0.9 * sidecar_max_sandboxes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'sidecar has little room for more sandboxes on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarnearlyfull

      - alert: SidecarLosingSight
        expr: increase(sidecar_gaps_total{lost!="opens"}[5m]) > 0 or increase(sidecar_log_dropped_records_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'sidecar keeps logging gaps ({{ or $labels.lost "records" }}) on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarlosingsight

      - alert: SidecarReloadFailed
        expr: sidecar_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'sidecar refused its new config on {{ $labels.instance }}, and runs on the old one.'
          runbook: docs/guides/runbooks.md#sidecarreloadfailed

      - alert: SidecarLogFailing
        expr: sidecar_log_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'sidecar cannot write or seal its log on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarlogfailing

      - alert: SidecarLogDamaged
        expr: sidecar_log_damaged == 1
        labels: { severity: critical }
        annotations:
          summary: 'sidecar found its log damaged on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarlogdamaged

      - alert: SidecarArchiveFailing
        expr: sidecar_log_archive_healthy == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'sidecar cannot archive its log on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecararchivefailing

      - alert: SidecarSinkFailing
        expr: sidecar_sink_healthy == 0 or increase(sidecar_sink_dropped_total[15m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'sidecar cannot deliver to the sink {{ $labels.sink }} from {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarsinkfailing

      - alert: SidecarSinkBehind
        expr: min_over_time(sidecar_sink_backlog[10m]) > 100
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'The sink {{ $labels.sink }} is not keeping up on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarsinkbehind

      - alert: SidecarLogReplaced
        expr: increase(sidecar_log_restores_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: 'Files of the log were deleted, moved or replaced on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarlogreplaced

      - alert: SidecarRecordsDropped
        expr: increase(sidecar_log_dropped_records_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'sidecar left records out of its log on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarrecordsdropped

      - alert: SidecarStateFailing
        expr: sidecar_state_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'sidecar cannot save its breakers or baselines on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarstatefailing

      - alert: SidecarRecordingFailing
        expr: sidecar_recording_healthy == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: 'sidecar cannot write its recording on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarrecordingfailing

      - alert: SidecarConsoleStalled
        expr: increase(sidecar_console_dropped_lines_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'The standard error of sidecar is not being read on {{ $labels.instance }}.'
          runbook: docs/guides/runbooks.md#sidecarconsolestalled
