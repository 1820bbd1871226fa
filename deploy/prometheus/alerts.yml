groups:
  - name: retinad
    rules:
      - alert: RetinadDown
        expr: up{job="retinad"} == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "retinad does not answer, so nothing is being recorded."

      - alert: RetinadNotRecording
        expr: retinad_recording_ok == 0
        labels: {severity: critical}
        annotations:
          summary: "retinad cannot store frames. /healthz says why."

      - alert: RetinadFramesMissing
        expr: increase(retinad_frames_missing_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Frames from {{ $labels.source }} never arrived. `retinad ls` names them."

      - alert: RetinadFramesRefused
        expr: increase(retinad_frames_rejected_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Frames from {{ $labels.source }} were refused ({{ $labels.reason }}). The log says why."

      - alert: RetinadFramesFailed
        expr: increase(retinad_frames_failed_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Frames on the {{ $labels.route }} route are recorded, but could not be restored."

      - alert: RetinadRouteDown
        expr: retinad_route_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.route }} route hangs or cannot load. Its frames are recorded and wait."

      - alert: RetinadBacklogGrowing
        expr: deriv(retinad_backlog_frames[10m]) > 0 and retinad_backlog_frames > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Restoration on the {{ $labels.route }} route keeps falling behind."

      - alert: RetinadDiskNearlyFull
        expr: retinad_disk_free_bytes < 20e9 or predict_linear(retinad_disk_free_bytes[15m], 3600) < 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The disk has under 20 GB left, or will be full within an hour."

      - alert: RetinadSourceLost
        expr: retinad_source_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The watched folder or the sender {{ $labels.source }} is gone."

      - alert: RetinadFellBackToCpu
        expr: retinad_processor_info{device="cpu"} and on (instance, route) max_over_time(retinad_processor_info{device="cuda"}[7d])
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.route }} route ran on the GPU this week, and now runs on the CPU."
