# promtool test rules deploy/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: nothing was ever scraped
    interval: 1m
    input_series:
      - { series: 'up{job="shop"}', values: 0x10 }
    alert_rule_test:
      - eval_time: 5m
        alertname: TailraceAbsent
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No instance of a pipeline is being scraped." }
  - name: one of two pipelines goes away
    interval: 1m
    input_series:
      - { series: 'tailrace_leader{job="shop"}', values: 1x5 }
      - { series: 'tailrace_leader{job="other"}', values: 1x30 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceAbsent }
      - eval_time: 15m
        alertname: TailraceAbsent
        exp_alerts:
          - exp_labels: { severity: critical, job: shop }
            exp_annotations: { summary: "No instance of a pipeline is being scraped." }
  - name: a handover, and then no leader
    interval: 1m
    input_series:
      - { series: 'tailrace_leader{job="shop",instance="a"}', values: 1 1 0x20 }
      - { series: 'tailrace_leader{job="shop",instance="b"}', values: 0 0 0 1 1 1 0x20 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceNoLeader }
      - eval_time: 9m
        alertname: TailraceNoLeader
        exp_alerts:
          - exp_labels: { severity: critical, job: shop }
            exp_annotations: { summary: "No instance holds the lease, so nothing is published." }
  - name: a broker stalls
    interval: 1m
    input_series:
      - { series: 'tailrace_sink_lag_seconds{job="shop",sink="nats"}', values: 0x4 0+60x30 }
      - { series: 'tailrace_sink_lag_seconds{job="shop",sink="kafka"}', values: 0x35 }
      - { series: 'tailrace_sink_stopped{job="shop",sink="nats"}', values: 0x9 1x25 }
      - { series: 'tailrace_sink_up{job="shop",sink="nats"}', values: 1x4 0x30 }
      - { series: 'tailrace_sink_oplog_time_left_seconds{job="shop",sink="nats"}', values: 4200x4 4200-60x30 }
      - { series: 'tailrace_reopens_total{job="shop",reason="sink"}', values: 0x4 0+15x30 }
      - { series: 'tailrace_reopens_total{job="shop",reason="reload"}', values: 0+15x35 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceSinkDown }
      - eval_time: 8m
        alertname: TailraceSinkDown
        exp_alerts:
          - exp_labels: { severity: critical, job: shop, sink: nats }
            exp_annotations: { summary: "A broker does not take messages." }
      - { eval_time: 8m, alertname: TailraceSinkStopped }
      - eval_time: 11m
        alertname: TailraceSinkStopped
        exp_alerts:
          - exp_labels: { severity: critical, job: shop, sink: nats }
            exp_annotations: { summary: "A sink has a fault that needs a person." }
      - { eval_time: 8m, alertname: TailraceLagging }
      - eval_time: 13m
        alertname: TailraceLagging
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, sink: nats }
            exp_annotations: { summary: "Changes reach the broker more than a minute late." }
      - { eval_time: 13m, alertname: TailraceOplogRunningOut }
      - eval_time: 22m
        alertname: TailraceOplogRunningOut
        exp_alerts:
          - exp_labels: { severity: critical, job: shop, sink: nats }
            exp_annotations: { summary: "The oplog would lose the position within an hour." }
      - { eval_time: 13m, alertname: TailraceReopening }
      - eval_time: 25m
        alertname: TailraceReopening
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, reason: sink }
            exp_annotations: { summary: "The stream keeps being interrupted." }
  - name: the store is away
    interval: 1m
    input_series:
      - { series: 'tailrace_checkpoint_age_seconds{job="shop"}', values: 4x4 4+60x10 }
    alert_rule_test:
      - { eval_time: 6m, alertname: TailraceCheckpointStale }
      - eval_time: 10m
        alertname: TailraceCheckpointStale
        exp_alerts:
          - exp_labels: { severity: warning, job: shop }
            exp_annotations: { summary: "The checkpoint is not being stored." }
  - name: one gap repairs itself, and one stays
    interval: 1m
    input_series:
      - { series: 'tailrace_gaps_open{job="shop",reason="history_lost"}', values: 1 1 0x10 }
      - { series: 'tailrace_gaps_open{job="shop",reason="image_missing"}', values: 1x12 }
    alert_rule_test:
      - { eval_time: 1m, alertname: TailraceGapOpen }
      - eval_time: 6m
        alertname: TailraceGapOpen
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, reason: image_missing }
            exp_annotations: { summary: "Consumers lack changes." }
  - name: a snapshot stalls
    interval: 1m
    input_series:
      - { series: 'tailrace_stalled{job="shop"}', values: 0 1x10 }
    alert_rule_test:
      - { eval_time: 3m, alertname: TailraceStalled }
      - eval_time: 7m
        alertname: TailraceStalled
        exp_alerts:
          - exp_labels: { severity: warning, job: shop }
            exp_annotations: { summary: "A snapshot is not getting anywhere." }
  - name: a snapshot and a reload fail
    interval: 1m
    input_series:
      - { series: 'tailrace_snapshots{job="shop",state="failed"}', values: 0 0 0 1x3 }
      - { series: 'tailrace_reloads_total{job="shop",result="refused"}', values: 0 0 0 1x3 }
    alert_rule_test:
      - { eval_time: 2m, alertname: TailraceSnapshotFailed }
      - eval_time: 4m
        alertname: TailraceSnapshotFailed
        exp_alerts:
          - exp_labels: { severity: warning, job: shop }
            exp_annotations: { summary: "A snapshot could not copy a collection." }
      - { eval_time: 2m, alertname: TailraceReloadRefused }
      - eval_time: 4m
        alertname: TailraceReloadRefused
        exp_alerts:
          - exp_labels: { severity: warning, job: shop }
            exp_annotations: { summary: "A new configuration was refused, and the next restart would fail on it." }
  - name: two sinks are paused, and MongoDB gives the time left for one
    interval: 1m
    input_series:
      - { series: 'tailrace_sink_paused{job="shop",sink="nats"}', values: 1x20 }
      - { series: 'tailrace_sink_paused{job="sharded",sink="nats"}', values: 1x20 }
      - { series: 'tailrace_sink_paused{job="shop",sink="kafka"}', values: 0x20 }
      - { series: 'tailrace_sink_lag_seconds{job="shop",sink="nats"}', values: 0+60x20 }
      - { series: 'tailrace_sink_oplog_time_left_seconds{job="shop",sink="nats"}', values: 8400-60x20 }
      - { series: 'tailrace_sink_oplog_time_left_seconds{job="shop",sink="kafka"}', values: 8400x20 }
    alert_rule_test:
      - { eval_time: 10m, alertname: TailracePaused }
      - { eval_time: 20m, alertname: TailraceLagging }
      - eval_time: 20m
        alertname: TailracePaused
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, sink: nats }
            exp_annotations: { summary: "A sink is paused. The oplog loses its position in 2h 0m 0s." }
          - exp_labels: { severity: warning, job: sharded, sink: nats }
            exp_annotations: { summary: "A sink is paused. The time left in the oplog is unknown." }
  - name: the key changes, and a sensitive field appears
    interval: 1m
    input_series:
      - { series: 'tailrace_sink_stale_hashes{job="shop",sink="nats"}', values: 0x9 1x80 }
      - { series: 'tailrace_sensitive_fields{job="shop"}', values: 0x9 1x80 }
    alert_rule_test:
      - { eval_time: 30m, alertname: TailraceStaleHashes }
      - eval_time: 80m
        alertname: TailraceStaleHashes
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, sink: nats }
            exp_annotations: { summary: "Consumers hold hashes from an earlier redaction key." }
      - { eval_time: 0m, alertname: TailraceSensitiveField }
      - eval_time: 10m
        alertname: TailraceSensitiveField
        exp_alerts:
          - exp_labels: { severity: warning, job: shop }
            exp_annotations: { summary: "A field that looks sensitive is published as it is." }
