rule_files: [rules.yml]
tests:
  - name: Down fires
    interval: 1m
    input_series:
      - {series: 'up{job="graphvigil"}', values: 1 0x40}
    alert_rule_test:
      - alertname: GraphvigilDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: graphvigil, severity: critical}
            exp_annotations:
              summary: graphvigil does not answer, so nothing is being watched.
  - name: Down is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="graphvigil"}', values: 1x40}
    alert_rule_test:
      - alertname: GraphvigilDown
        eval_time: 30m
  - name: DetectorBehind fires for the one that is
    interval: 1m
    input_series:
      - {series: 'graphvigil_detector_lag_seconds{detector="slow"}', values: 0+60x40}
      - {series: 'graphvigil_detector_lag_seconds{detector="quick"}', values: 1x40}
    alert_rule_test:
      - alertname: GraphvigilDetectorBehind
        eval_time: 5m
        exp_alerts:
          - exp_labels: {detector: slow, severity: warning}
            exp_annotations:
              summary: A detector is behind its input, so its alerts are late.
  - name: FallingBehind fires
    interval: 1m
    input_series:
      - {series: 'graphvigil_consumer_lag_records{topic="t",partition="0"}', values: 200000x40}
    alert_rule_test:
      - alertname: GraphvigilFallingBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {topic: t, severity: warning}
            exp_annotations:
              summary: graphvigil is far behind a topic, so its alerts are late.
  - name: FallingBehind is quiet
    interval: 1m
    input_series:
      - {series: 'graphvigil_consumer_lag_records{topic="t",partition="0"}', values: 50x40}
    alert_rule_test:
      - alertname: GraphvigilFallingBehind
        eval_time: 30m
  - name: RejectingEvents fires
    interval: 1m
    input_series:
      - {series: 'graphvigil_events_total{outcome="rejected"}', values: 0+10x40}
      - {series: 'graphvigil_events_total{outcome="applied"}', values: 0+100x40}
    alert_rule_test:
      - alertname: GraphvigilRejectingEvents
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 1% of events are set aside; `graphvigil rejected` says why.
  - name: RejectingEvents is quiet
    interval: 1m
    input_series:
      - {series: 'graphvigil_events_total{outcome="rejected"}', values: 0x40}
      - {series: 'graphvigil_events_total{outcome="applied"}', values: 0+100x40}
    alert_rule_test:
      - alertname: GraphvigilRejectingEvents
        eval_time: 30m
  - name: SubscriptionFailing fires
    interval: 1m
    input_series:
      - {series: 'graphvigil_subscription_failing{subscription="s"}', values: 1x40}
    alert_rule_test:
      - alertname: GraphvigilSubscriptionFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {subscription: s, severity: critical}
            exp_annotations:
              summary: A receiver does not take alerts. They wait in the state.
  - name: SubscriptionFailing is quiet
    interval: 1m
    input_series:
      - {series: 'graphvigil_subscription_failing{subscription="s"}', values: 0x40}
    alert_rule_test:
      - alertname: GraphvigilSubscriptionFailing
        eval_time: 30m
  - name: AlertsParked fires
    interval: 1m
    input_series:
      - {series: 'graphvigil_alerts_parked{subscription="s"}', values: 2x40}
    alert_rule_test:
      - alertname: GraphvigilAlertsParked
        eval_time: 30m
        exp_alerts:
          - exp_labels: {subscription: s, severity: warning}
            exp_annotations:
              summary: A receiver has refused alerts; `graphvigil parked` lists them.
  - name: AlertsParked is quiet
    interval: 1m
    input_series:
      - {series: 'graphvigil_alerts_parked{subscription="s"}', values: 0x40}
    alert_rule_test:
      - alertname: GraphvigilAlertsParked
        eval_time: 30m
  - name: DetectorUnhealthy fires
    interval: 1m
    input_series:
      - {series: 'graphvigil_incidents_firing{detector="d",kind="health"}', values: 1x40}
    alert_rule_test:
      - alertname: GraphvigilDetectorUnhealthy
        eval_time: 30m
        exp_alerts:
          - exp_labels: {detector: d, kind: health, severity: warning}
            exp_annotations:
              summary: A detector cannot do its work; its health alert says why.
  - name: DetectorUnhealthy is quiet
    interval: 1m
    input_series:
      - {series: 'graphvigil_incidents_firing{detector="d",kind="health"}', values: 0x40}
    alert_rule_test:
      - alertname: GraphvigilDetectorUnhealthy
        eval_time: 30m
  - name: ReloadFailed fires
    interval: 1m
    input_series:
      - {series: 'graphvigil_reloads_failed_total', values: 1x40}
    alert_rule_test:
      - alertname: GraphvigilReloadFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A new configuration was refused, and the old one is running.
  - name: ReloadFailed is quiet
    interval: 1m
    input_series:
      - {series: 'graphvigil_reloads_failed_total', values: 0x40}
    alert_rule_test:
      - alertname: GraphvigilReloadFailed
        eval_time: 30m
  - name: SourceRejecting fires for the one that is, while it is
    interval: 1m
    input_series:
      - {series: 'graphvigil_source_problem{source="a",problem="rejecting"}', values: 0x4 1x9 0x9}
      - {series: 'graphvigil_source_problem{source="b",problem="rejecting"}', values: 0x24}
      - {series: 'graphvigil_source_problem{source="b",problem="silent"}', values: 1x24}
    alert_rule_test:
      - alertname: GraphvigilSourceRejecting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {source: a, problem: rejecting, severity: critical}
            exp_annotations:
              summary: Most records of a source cannot be used; its health alert says why.
      - alertname: GraphvigilSourceRejecting
        eval_time: 15m
  - name: SourceSilent fires for the one that is, while it is
    interval: 1m
    input_series:
      - {series: 'graphvigil_source_problem{source="a",problem="silent"}', values: 0x4 1x9 0x9}
      - {series: 'graphvigil_source_problem{source="b",problem="silent"}', values: 0x24}
      - {series: 'graphvigil_source_problem{source="b",problem="rejecting"}', values: 1x24}
    alert_rule_test:
      - alertname: GraphvigilSourceSilent
        eval_time: 5m
        exp_alerts:
          - exp_labels: {source: a, problem: silent, severity: critical}
            exp_annotations:
              summary: A source is gone, or has been quiet far longer than is its habit.
      - alertname: GraphvigilSourceSilent
        eval_time: 15m
  - name: Full fires from 90%, and lasts down to 85%
    interval: 1m
    input_series:
      - {series: 'graphvigil_limit_used_ratio{limit="graph.max_edges"}', values: 0.5 0.9 0.87x4 0.8x4}
      - {series: 'graphvigil_limit_used_ratio{limit="graph.max_nodes"}', values: 0.87x12}
    alert_rule_test:
      - alertname: GraphvigilFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {limit: graph.max_edges, severity: warning}
            exp_annotations:
              summary: The graph or the archive is at 90% of a limit, or past it.
      - alertname: GraphvigilFull
        eval_time: 8m
  - name: NoLeader fires
    interval: 1m
    input_series:
      - {series: 'graphvigil_leader{job="graphvigil"}', values: 0x40}
    alert_rule_test:
      - alertname: GraphvigilNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: graphvigil, severity: critical}
            exp_annotations:
              summary: No service leads, so nothing is being watched.
  - name: NoLeader is quiet
    interval: 1m
    input_series:
      - {series: 'graphvigil_leader{job="graphvigil"}', values: 1x40}
    alert_rule_test:
      - alertname: GraphvigilNoLeader
        eval_time: 30m
        exp_alerts: []
  - name: StandbyBehind fires
    interval: 1m
    input_series:
      - {series: 'graphvigil_standby_lag_seconds{job="graphvigil"}', values: 99x40}
    alert_rule_test:
      - alertname: GraphvigilStandbyBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: graphvigil, severity: warning}
            exp_annotations:
              summary: A standby is far behind the leader, so it would be slow to take over.
  - name: StandbyBehind is quiet
    interval: 1m
    input_series:
      - {series: 'graphvigil_standby_lag_seconds{job="graphvigil"}', values: 0x40}
    alert_rule_test:
      - alertname: GraphvigilStandbyBehind
        eval_time: 30m
        exp_alerts: []
  - name: ConfigurationDiffers fires
    interval: 1m
    input_series:
      - {series: 'graphvigil_configuration_differs{job="graphvigil"}', values: 1x40}
    alert_rule_test:
      - alertname: GraphvigilConfigurationDiffers
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: graphvigil, severity: warning}
            exp_annotations:
              summary: A standby would lead with another configuration; its log says where.
  - name: ConfigurationDiffers is quiet
    interval: 1m
    input_series:
      - {series: 'graphvigil_configuration_differs{job="graphvigil"}', values: 0x40}
    alert_rule_test:
      - alertname: GraphvigilConfigurationDiffers
        eval_time: 30m
        exp_alerts: []
