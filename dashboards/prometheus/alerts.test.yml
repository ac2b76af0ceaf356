# Run with: promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a paused sandbox fires once, by name, until it is resumed
    interval: 1m
    input_series:
      - { series: 'sidecar_sandbox_tripped{instance="a", profile="coder", sandbox="agent-7", id="7", cause="secrets"}', values: _ 1 1 stale }
      - { series: 'sidecar_sandbox_state{instance="a", profile="coder", sandbox="agent-7", id="7", state="paused"}', values: 0 1 1 0 }
      - { series: 'sidecar_sandboxes{instance="a", profile="coder", state="paused", breaker="open"}', values: 0 1 1 0 }
    alert_rule_test:
      - { alertname: SidecarSandboxContained, eval_time: 0m, exp_alerts: [] }
      - alertname: SidecarSandboxContained
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, profile: coder, sandbox: agent-7, id: 7, cause: secrets }
            exp_annotations:
              summary: agent-7 of the profile coder is paused on a.
              runbook: docs/guides/runbooks.md#sidecarsandboxcontained
      - { alertname: SidecarSandboxContained, eval_time: 3m, exp_alerts: [] }

  - name: a paused sandbox with no series of its own still fires
    interval: 1m
    input_series:
      - { series: 'sidecar_sandboxes{instance="a", profile="coder", state="paused", breaker="open"}', values: 0 1 }
      - { series: 'sidecar_sandboxes{instance="a", profile="coder", state="paused", breaker="closed"}', values: 1 1 }
    alert_rule_test:
      - { alertname: SidecarSandboxContained, eval_time: 0m, exp_alerts: [] }
      - alertname: SidecarSandboxContained
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, profile: coder, state: paused, breaker: open }
            exp_annotations:
              summary: A sandbox of the profile coder is paused on a.
              runbook: docs/guides/runbooks.md#sidecarsandboxcontained

  - name: a kill fires for ten minutes, and a dry run's does not
    interval: 1m
    input_series:
      - { series: 'sidecar_responses_total{instance="a", profile="coder", action="kill", outcome="done"}', values: 0 0 1x15 }
      - { series: 'sidecar_responses_total{instance="a", profile="coder", action="kill", outcome="dry_run"}', values: 0+1x15 }
    alert_rule_test:
      - { alertname: SidecarSandboxKilled, eval_time: 1m, exp_alerts: [] }
      - alertname: SidecarSandboxKilled
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, profile: coder, action: kill, outcome: done }
            exp_annotations:
              summary: A sandbox of the profile coder was killed on a.
              runbook: docs/guides/runbooks.md#sidecarsandboxkilled
      - { alertname: SidecarSandboxKilled, eval_time: 13m, exp_alerts: [] }

  - name: a loop's warning and its trip fire as one, until ten minutes after the last
    interval: 1m
    input_series:
      - { series: 'sidecar_loop_alerts_total{instance="a", profile="coder", level="warning"}', values: 0 0 1x15 }
      - { series: 'sidecar_loop_alerts_total{instance="a", profile="coder", level="critical"}', values: 0 0 0 0 1x13 }
    alert_rule_test:
      - { alertname: SidecarAgentLooping, eval_time: 1m, exp_alerts: [] }
      - alertname: SidecarAgentLooping
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, profile: coder }
            exp_annotations:
              summary: An agent of the profile coder repeats commands with no progress on a.
              runbook: docs/guides/runbooks.md#sidecaragentlooping
      - { alertname: SidecarAgentLooping, eval_time: 15m, exp_alerts: [] }

  - name: an ended command fires for ten minutes, and a dry run's does not
    interval: 1m
    input_series:
      - { series: 'sidecar_responses_total{instance="a", profile="coder", action="end_command", outcome="done"}', values: 0 0 1x15 }
      - { series: 'sidecar_responses_total{instance="a", profile="coder", action="end_command", outcome="dry_run"}', values: 0+1x15 }
    alert_rule_test:
      - { alertname: SidecarCommandEnded, eval_time: 1m, exp_alerts: [] }
      - alertname: SidecarCommandEnded
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, profile: coder, action: end_command, outcome: done }
            exp_annotations:
              summary: A command was ended in a sandbox of the profile coder on a.
              runbook: docs/guides/runbooks.md#sidecarcommandended
      - { alertname: SidecarCommandEnded, eval_time: 13m, exp_alerts: [] }

  - name: a pause that is under way is no failure, and one that does not take is
    interval: 1m
    input_series:
      - { series: 'sidecar_sandboxes{instance="a", profile="coder", state="running", breaker="open"}', values: 0 1 0 1 1 }
    alert_rule_test:
      - { alertname: SidecarContainmentFailing, eval_time: 1m, exp_alerts: [] }
      - { alertname: SidecarContainmentFailing, eval_time: 3m, exp_alerts: [] }
      - alertname: SidecarContainmentFailing
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, profile: coder, state: running, breaker: open }
            exp_annotations:
              summary: A tripped sandbox of the profile coder still runs on a.
              runbook: docs/guides/runbooks.md#sidecarcontainmentfailing

  - name: quick pauses are quiet, and a slow one fires
    interval: 1m
    input_series:
      - { series: 'sidecar_containment_duration_seconds_bucket{instance="a", profile="coder", le="0.05"}', values: 0 1 1 1 }
      - { series: 'sidecar_containment_duration_seconds_bucket{instance="a", profile="coder", le="1"}', values: 0 1 1 1 }
      - { series: 'sidecar_containment_duration_seconds_bucket{instance="a", profile="coder", le="5"}', values: 0 1 1 2 }
      - { series: 'sidecar_containment_duration_seconds_bucket{instance="a", profile="coder", le="+Inf"}', values: 0 1 1 2 }
    alert_rule_test:
      - { alertname: SidecarContainmentSlow, eval_time: 2m, exp_alerts: [] }
      - alertname: SidecarContainmentSlow
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Containing a sandbox takes more than a second on a.
              runbook: docs/guides/runbooks.md#sidecarcontainmentslow

  - name: a disarmed baseline fires until it is armed again
    interval: 1m
    input_series:
      - { series: 'sidecar_baseline_disarmed{instance="a", profile="coder"}', values: 0 1 0 }
    alert_rule_test:
      - { alertname: SidecarBaselineDisarmed, eval_time: 0m, exp_alerts: [] }
      - alertname: SidecarBaselineDisarmed
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, profile: coder }
            exp_annotations:
              summary: A baseline of the profile coder tripped too many sandboxes on a, and is disarmed.
              runbook: docs/guides/runbooks.md#sidecarbaselinedisarmed
      - { alertname: SidecarBaselineDisarmed, eval_time: 2m, exp_alerts: [] }

  - name: a restart is quiet, and an outage fires
    interval: 1m
    input_series:
      - { series: 'up{instance="a", job="sidecar"}', values: 1 0 1 0 0 0 }
      - { series: 'up{instance="a", job="node"}', values: 0x5 }
    alert_rule_test:
      - { alertname: SidecarDown, eval_time: 1m, exp_alerts: [] }
      - { alertname: SidecarDown, eval_time: 4m, exp_alerts: [] }
      - alertname: SidecarDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, job: sidecar }
            exp_annotations:
              summary: sidecar does not answer on a.
              runbook: docs/guides/runbooks.md#sidecardown

  - name: a Prometheus that scrapes no sidecar fires
    interval: 1m
    input_series:
      - { series: 'up{instance="a", job="node"}', values: 1x5 }
    alert_rule_test:
      - { alertname: SidecarDown, eval_time: 1m, exp_alerts: [] }
      - alertname: SidecarDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: sidecar }
            exp_annotations:
              summary: sidecar does not answer on any host.
              runbook: docs/guides/runbooks.md#sidecardown

  - name: a start is quiet, and two minutes unready fire
    interval: 1m
    input_series:
      - { series: 'sidecar_ready{instance="a"}', values: 0 1 0 0 0 }
    alert_rule_test:
      - { alertname: SidecarNotReady, eval_time: 0m, exp_alerts: [] }
      - { alertname: SidecarNotReady, eval_time: 3m, exp_alerts: [] }
      - alertname: SidecarNotReady
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: sidecar might miss a sandbox on a.
              runbook: docs/guides/runbooks.md#sidecarnotready

  - name: all profiles count towards the limit
    interval: 1m
    input_series:
      - { series: 'sidecar_sandboxes{instance="a", profile="coder", state="running", breaker="closed"}', values: 50x20 }
      - { series: 'sidecar_sandboxes{instance="a", profile="browser", state="paused", breaker="open"}', values: 40x9 41x10 }
      - { series: 'sidecar_max_sandboxes{instance="a"}', values: 100x20 }
    alert_rule_test:
      - { alertname: SidecarNearlyFull, eval_time: 9m, exp_alerts: [] }
      - { alertname: SidecarNearlyFull, eval_time: 14m, exp_alerts: [] }
      - alertname: SidecarNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: sidecar has little room for more sandboxes on a.
              runbook: docs/guides/runbooks.md#sidecarnearlyfull

  - name: one gap is quiet, and so are unlogged opens, but gaps that go on fire
    interval: 1m
    input_series:
      - { series: 'sidecar_gaps_total{instance="a", lost="events"}', values: 0+1x20 }
      - { series: 'sidecar_gaps_total{instance="a", lost="engine"}', values: 0 1x20 }
      - { series: 'sidecar_gaps_total{instance="a", lost="opens"}', values: 0+9x20 }
    alert_rule_test:
      - { alertname: SidecarLosingSight, eval_time: 10m, exp_alerts: [] }
      - alertname: SidecarLosingSight
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, lost: events }
            exp_annotations:
              summary: sidecar keeps logging gaps (events) on a.
              runbook: docs/guides/runbooks.md#sidecarlosingsight

  - name: a log that keeps dropping records fires
    interval: 1m
    input_series:
      - { series: 'sidecar_log_dropped_records_total{instance="a"}', values: 0+5x20 }
    alert_rule_test:
      - { alertname: SidecarLosingSight, eval_time: 10m, exp_alerts: [] }
      - alertname: SidecarLosingSight
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: sidecar keeps logging gaps (records) on a.
              runbook: docs/guides/runbooks.md#sidecarlosingsight

  - name: a refused config fires until a reload works
    interval: 1m
    input_series:
      - { series: 'sidecar_config_last_reload_successful{instance="a"}', values: 1 0x5 1 }
    alert_rule_test:
      - { alertname: SidecarReloadFailed, eval_time: 5m, exp_alerts: [] }
      - alertname: SidecarReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: sidecar refused its new config on a, and runs on the old one.
              runbook: docs/guides/runbooks.md#sidecarreloadfailed
      - { alertname: SidecarReloadFailed, eval_time: 7m, exp_alerts: [] }

  - name: a log that fails for a minute fires
    interval: 1m
    input_series:
      - { series: 'sidecar_log_healthy{instance="a"}', values: 1 0 0 1 }
    alert_rule_test:
      - { alertname: SidecarLogFailing, eval_time: 1m, exp_alerts: [] }
      - alertname: SidecarLogFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: sidecar cannot write or seal its log on a.
              runbook: docs/guides/runbooks.md#sidecarlogfailing
      - { alertname: SidecarLogFailing, eval_time: 3m, exp_alerts: [] }

  - name: damage fires at once
    interval: 1m
    input_series:
      - { series: 'sidecar_log_damaged{instance="a"}', values: 0 1 }
    alert_rule_test:
      - { alertname: SidecarLogDamaged, eval_time: 0m, exp_alerts: [] }
      - alertname: SidecarLogDamaged
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: sidecar found its log damaged on a.
              runbook: docs/guides/runbooks.md#sidecarlogdamaged

  - name: an archive that fails for a quarter of an hour fires
    interval: 1m
    input_series:
      - { series: 'sidecar_log_archive_healthy{instance="a"}', values: 1 0x15 1 }
    alert_rule_test:
      - { alertname: SidecarArchiveFailing, eval_time: 15m, exp_alerts: [] }
      - alertname: SidecarArchiveFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: sidecar cannot archive its log on a.
              runbook: docs/guides/runbooks.md#sidecararchivefailing
      - { alertname: SidecarArchiveFailing, eval_time: 17m, exp_alerts: [] }

  - name: a short outage of a sink is quiet, and a long one fires
    interval: 1m
    input_series:
      - { series: 'sidecar_sink_healthy{instance="a", sink="chat"}', values: 0 1 0x5 1 }
    alert_rule_test:
      - { alertname: SidecarSinkFailing, eval_time: 0m, exp_alerts: [] }
      - { alertname: SidecarSinkFailing, eval_time: 6m, exp_alerts: [] }
      - alertname: SidecarSinkFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, sink: chat }
            exp_annotations:
              summary: sidecar cannot deliver to the sink chat from a.
              runbook: docs/guides/runbooks.md#sidecarsinkfailing
      - { alertname: SidecarSinkFailing, eval_time: 8m, exp_alerts: [] }

  - name: a message that was given up fires
    interval: 1m
    input_series:
      - { series: 'sidecar_sink_dropped_total{instance="a", sink="chat"}', values: 0 0 1x20 }
    alert_rule_test:
      - { alertname: SidecarSinkFailing, eval_time: 1m, exp_alerts: [] }
      - alertname: SidecarSinkFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, sink: chat }
            exp_annotations:
              summary: sidecar cannot deliver to the sink chat from a.
              runbook: docs/guides/runbooks.md#sidecarsinkfailing
      - { alertname: SidecarSinkFailing, eval_time: 20m, exp_alerts: [] }

  - name: a burst for a sink is quiet, and a lasting backlog fires
    interval: 1m
    input_series:
      - { series: 'sidecar_sink_backlog{instance="a", sink="chat"}', values: 0 5000 0 500x20 0 }
    alert_rule_test:
      - { alertname: SidecarSinkBehind, eval_time: 10m, exp_alerts: [] }
      - alertname: SidecarSinkBehind
        eval_time: 19m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, sink: chat }
            exp_annotations:
              summary: The sink chat is not keeping up on a.
              runbook: docs/guides/runbooks.md#sidecarsinkbehind
      - { alertname: SidecarSinkBehind, eval_time: 24m, exp_alerts: [] }

  - name: a log that was restored fires for an hour
    interval: 1m
    input_series:
      - { series: 'sidecar_log_restores_total{instance="a"}', values: 0 0 1x70 }
    alert_rule_test:
      - { alertname: SidecarLogReplaced, eval_time: 1m, exp_alerts: [] }
      - alertname: SidecarLogReplaced
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: Files of the log were deleted, moved or replaced on a.
              runbook: docs/guides/runbooks.md#sidecarlogreplaced
      - { alertname: SidecarLogReplaced, eval_time: 65m, exp_alerts: [] }

  - name: one loss of records fires
    interval: 1m
    input_series:
      - { series: 'sidecar_log_dropped_records_total{instance="a"}', values: 0 0 7x20 }
    alert_rule_test:
      - { alertname: SidecarRecordsDropped, eval_time: 1m, exp_alerts: [] }
      - alertname: SidecarRecordsDropped
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: sidecar left records out of its log on a.
              runbook: docs/guides/runbooks.md#sidecarrecordsdropped
      - { alertname: SidecarRecordsDropped, eval_time: 20m, exp_alerts: [] }

  - name: state that cannot be saved for a minute fires
    interval: 1m
    input_series:
      - { series: 'sidecar_state_healthy{instance="a"}', values: 1 0 0 1 }
    alert_rule_test:
      - { alertname: SidecarStateFailing, eval_time: 1m, exp_alerts: [] }
      - alertname: SidecarStateFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: sidecar cannot save its breakers or baselines on a.
              runbook: docs/guides/runbooks.md#sidecarstatefailing
      - { alertname: SidecarStateFailing, eval_time: 3m, exp_alerts: [] }

  - name: a recording that fails for a minute fires
    interval: 1m
    input_series:
      - { series: 'sidecar_recording_healthy{instance="a"}', values: 1 0 0 1 }
    alert_rule_test:
      - { alertname: SidecarRecordingFailing, eval_time: 1m, exp_alerts: [] }
      - alertname: SidecarRecordingFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: sidecar cannot write its recording on a.
              runbook: docs/guides/runbooks.md#sidecarrecordingfailing
      - { alertname: SidecarRecordingFailing, eval_time: 3m, exp_alerts: [] }

  - name: lines dropped from standard error fire
    interval: 1m
    input_series:
      - { series: 'sidecar_console_dropped_lines_total{instance="a"}', values: 0 0 7x20 }
    alert_rule_test:
      - { alertname: SidecarConsoleStalled, eval_time: 1m, exp_alerts: [] }
      - alertname: SidecarConsoleStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The standard error of sidecar is not being read on a.
              runbook: docs/guides/runbooks.md#sidecarconsolestalled
      - { alertname: SidecarConsoleStalled, eval_time: 20m, exp_alerts: [] }

  - name: a stalled baseline fires after half an hour, unless it is only idle
    interval: 1m
    input_series:
      - { series: 'sidecar_baseline_stalled{instance="a", profile="coder", reason="alerting"}', values: 1x40 }
      - { series: 'sidecar_baseline_stalled{instance="a", profile="other", reason="idle"}', values: 1x40 }
    alert_rule_test:
      - { alertname: SidecarBaselineStalled, eval_time: 29m, exp_alerts: [] }
      - alertname: SidecarBaselineStalled
        eval_time: 31m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, profile: coder, reason: alerting }
            exp_annotations:
              summary: A baseline of the profile coder learns nothing on a (alerting).
              runbook: docs/guides/runbooks.md#sidecarbaselinestalled

  - name: a gateway fires if it stays down or keeps restarting, and not for one restart
    interval: 1m
    input_series:
      - { series: 'sidecar_gateway_up{instance="a"}', values: 1 0 1 1 0 0 0 1x20 }
      - { series: 'sidecar_gateway_restarts_total{instance="a"}', values: 0 0 1 1 1 1 1 2x20 }
      - { series: 'sidecar_gateway_up{instance="b"}', values: 1x27 }
      - { series: 'sidecar_gateway_restarts_total{instance="b"}', values: 0 0 0 0 5 10x22 }
    alert_rule_test:
      - { alertname: SidecarGatewayDown, eval_time: 2m, exp_alerts: [] }
      - alertname: SidecarGatewayDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: The gateway is down or keeps restarting on a, and inspected hosts are refused meanwhile.
              runbook: docs/guides/runbooks.md#sidecargatewaydown
          - exp_labels: { severity: critical, instance: b }
            exp_annotations:
              summary: The gateway is down or keeps restarting on b, and inspected hosts are refused meanwhile.
              runbook: docs/guides/runbooks.md#sidecargatewaydown
      - { alertname: SidecarGatewayDown, eval_time: 20m, exp_alerts: [] }
