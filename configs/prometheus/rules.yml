# Alerts on the service's own health. `promtool test rules rules.test.yml` checks them.
groups:
  - name: graphvigil
    rules:
      - alert: GraphvigilDown
        expr: up{job="graphvigil"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: graphvigil does not answer, so nothing is being watched.
      - alert: GraphvigilFallingBehind
        expr: sum without (partition) (graphvigil_consumer_lag_records) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: graphvigil is far behind a topic, so its alerts are late.
      - alert: GraphvigilDetectorBehind
        expr: graphvigil_detector_lag_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A detector is behind its input, so its alerts are late.
      - alert: GraphvigilRejectingEvents
        expr: >-
          sum without (kind, outcome) (rate(graphvigil_events_total{outcome="rejected"}[10m]))
          > 0.01 * sum without (kind, outcome) (rate(graphvigil_events_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of events are set aside; `graphvigil rejected` says why.
      - alert: GraphvigilSourceRejecting
        expr: graphvigil_source_problem{problem="rejecting"} == 1
        labels: {severity: critical}
        annotations:
          summary: Most records of a source cannot be used; its health alert says why.
      - alert: GraphvigilSourceSilent
        expr: graphvigil_source_problem{problem="silent"} == 1
        labels: {severity: critical}
        annotations:
          summary: A source is gone, or has been quiet far longer than is its habit.
      - alert: GraphvigilFull
        # The service's own rule: from 90% of a limit, until its use is back below 85%.
        expr: >-
          graphvigil_limit_used_ratio >= 0.9
          or (graphvigil_limit_used_ratio >= 0.85
          and ignoring (alertname, alertstate, severity) ALERTS{alertname="GraphvigilFull"})
        labels: {severity: warning}
        annotations:
          summary: The graph or the archive is at 90% of a limit, or past it.
      - alert: GraphvigilSubscriptionFailing
        expr: graphvigil_subscription_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A receiver does not take alerts. They wait in the state.
      - alert: GraphvigilAlertsParked
        expr: graphvigil_alerts_parked > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A receiver has refused alerts; `graphvigil parked` lists them.
      - alert: GraphvigilDetectorUnhealthy
        expr: graphvigil_incidents_firing{kind="health"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A detector cannot do its work; its health alert says why.
      - alert: GraphvigilReloadFailed
        expr: graphvigil_reloads_failed_total > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A new configuration was refused, and the old one is running.
      - alert: GraphvigilNoLeader
        expr: max by (job) (graphvigil_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No service leads, so nothing is being watched.
      - alert: GraphvigilStandbyBehind
        expr: graphvigil_standby_lag_seconds > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A standby is far behind the leader, so it would be slow to take over.
      - alert: GraphvigilConfigurationDiffers
        expr: graphvigil_configuration_differs == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A standby would lead with another configuration; its log says where.
