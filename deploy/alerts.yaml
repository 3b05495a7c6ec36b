# Prometheus alert rules. Each pipeline is taken to have a job label of its own.
# docs/operations.md has a section for each alert.
groups:
  - name: tailrace
    rules:
      - alert: TailraceAbsent
        expr: absent(tailrace_leader) or (max by (job) (max_over_time(tailrace_leader[1d])) unless max by (job) (tailrace_leader))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No instance of a pipeline is being scraped.
      - alert: TailraceNoLeader
        expr: max by (job) (tailrace_leader) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No instance holds the lease, so nothing is published.
      - alert: TailraceLagging
        expr: max by (job, sink) (tailrace_sink_lag_seconds) > 60 unless max by (job, sink) (tailrace_sink_paused) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Changes reach the broker more than a minute late.
      - alert: TailracePaused
        # Its value is the time left, or -1 where MongoDB does not say.
        expr: >-
          (min by (job, sink) (tailrace_sink_oplog_time_left_seconds) and max by (job, sink) (tailrace_sink_paused) == 1)
          or (max by (job, sink) (tailrace_sink_paused) == 1) * -1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: >-
            A sink is paused.
            {{ if ge $value 0.0 }}The oplog loses its position in {{ $value | humanizeDuration }}.{{ else }}The time left in the oplog is unknown.{{ end }}
      - alert: TailraceOplogRunningOut
        expr: min by (job, sink) (tailrace_sink_oplog_time_left_seconds) < 3600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The oplog would lose the position within an hour.
      - alert: TailraceSinkDown
        expr: min by (job, sink) (tailrace_sink_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A broker does not take messages.
      - alert: TailraceSinkStopped
        expr: max by (job, sink) (tailrace_sink_stopped) > 0
        labels: { severity: critical }
        annotations:
          summary: A sink has a fault that needs a person.
      - alert: TailraceCheckpointStale
        expr: min by (job) (tailrace_checkpoint_age_seconds) > 120
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The checkpoint is not being stored.
      - alert: TailraceGapOpen
        expr: max by (job, reason) (tailrace_gaps_open) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Consumers lack changes.
      - alert: TailraceReopening
        expr: sum by (job, reason) (increase(tailrace_reopens_total{reason!="reload"}[15m])) > 10
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The stream keeps being interrupted.
      - alert: TailraceSnapshotFailed
        expr: max by (job) (tailrace_snapshots{state="failed"}) > 0
        labels: { severity: warning }
        annotations:
          summary: A snapshot could not copy a collection.
      - alert: TailraceStalled
        expr: max by (job) (tailrace_stalled) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A snapshot is not getting anywhere.
      - alert: TailraceReloadRefused
        expr: sum by (job) (increase(tailrace_reloads_total{result="refused"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A new configuration was refused, and the next restart would fail on it.
      - alert: TailraceStaleHashes
        expr: max by (job, sink) (tailrace_sink_stale_hashes) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Consumers hold hashes from an earlier redaction key.
      - alert: TailraceSensitiveField
        expr: max by (job) (tailrace_sensitive_fields) > 0
        labels: { severity: warning }
        annotations:
          summary: A field that looks sensitive is published as it is.
