# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="retinad"}', values: '1x5 0x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: RetinadDown, exp_alerts: []}
      - eval_time: 60m
        alertname: RetinadDown
        exp_alerts:
          - exp_labels: {severity: critical, job: retinad}
            exp_annotations: {summary: "retinad does not answer, so nothing is being recorded."}

  - interval: 1m
    input_series:
      - {series: 'retinad_recording_ok', values: '1x5 0x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: RetinadNotRecording, exp_alerts: []}
      - eval_time: 60m
        alertname: RetinadNotRecording
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "retinad cannot store frames. /healthz says why."}

  - interval: 1m
    input_series:
      - {series: 'retinad_frames_missing_total{source="rig"}', values: '0x58 3x7'}
    alert_rule_test:
      - {eval_time: 4m, alertname: RetinadFramesMissing, exp_alerts: []}
      - eval_time: 60m
        alertname: RetinadFramesMissing
        exp_alerts:
          - exp_labels: {severity: critical, source: rig}
            exp_annotations: {summary: "Frames from rig never arrived. `retinad ls` names them."}

  - interval: 1m
    input_series:
      - {series: 'retinad_frames_rejected_total{source="rig",reason="pixels"}', values: '0x58 3x7'}
    alert_rule_test:
      - {eval_time: 4m, alertname: RetinadFramesRefused, exp_alerts: []}
      - eval_time: 60m
        alertname: RetinadFramesRefused
        exp_alerts:
          - exp_labels: {severity: critical, source: rig, reason: pixels}
            exp_annotations: {summary: "Frames from rig were refused (pixels). The log says why."}

  - interval: 1m
    input_series:
      - {series: 'retinad_frames_failed_total{route="oct"}', values: '0x58 3x7'}
    alert_rule_test:
      - {eval_time: 4m, alertname: RetinadFramesFailed, exp_alerts: []}
      - eval_time: 60m
        alertname: RetinadFramesFailed
        exp_alerts:
          - exp_labels: {severity: warning, route: oct}
            exp_annotations: {summary: "Frames on the oct route are recorded, but could not be restored."}

  - interval: 1m
    input_series:
      - {series: 'retinad_backlog_frames{route="oct"}', values: '0x5 0+200x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: RetinadBacklogGrowing, exp_alerts: []}
      - eval_time: 60m
        alertname: RetinadBacklogGrowing
        exp_alerts:
          - exp_labels: {severity: warning, route: oct}
            exp_annotations: {summary: "Restoration on the oct route keeps falling behind."}

  - interval: 1m
    input_series:
      - {series: 'retinad_disk_free_bytes', values: '500000000000x5 500000000000-7000000000x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: RetinadDiskNearlyFull, exp_alerts: []}
      - eval_time: 60m
        alertname: RetinadDiskNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The disk has under 20 GB left, or will be full within an hour."}

  - interval: 1m
    input_series:
      - {series: 'retinad_source_up{source="rig"}', values: '1x5 0x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: RetinadSourceLost, exp_alerts: []}
      - eval_time: 60m
        alertname: RetinadSourceLost
        exp_alerts:
          - exp_labels: {severity: warning, source: rig}
            exp_annotations: {summary: "The watched folder or the sender rig is gone."}

  - interval: 1m
    input_series:
      - {series: 'retinad_processor_info{route="ao",device="cuda"}', values: '1x5 stale'}
      - {series: 'retinad_processor_info{route="ao",device="cpu"}', values: '_x6 1x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: RetinadFellBackToCpu, exp_alerts: []}
      - eval_time: 60m
        alertname: RetinadFellBackToCpu
        exp_alerts:
          - exp_labels: {severity: warning, route: ao, device: cpu}
            exp_annotations: {summary: "The ao route ran on the GPU this week, and now runs on the CPU."}

  - interval: 1m
    input_series:
      - {series: 'retinad_route_up{route="ao"}', values: '0 1x5 0x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: RetinadRouteDown, exp_alerts: []}
      - eval_time: 60m
        alertname: RetinadRouteDown
        exp_alerts:
          - exp_labels: {severity: warning, route: ao}
            exp_annotations: {summary: "The ao route hangs or cannot load. Its frames are recorded and wait."}
