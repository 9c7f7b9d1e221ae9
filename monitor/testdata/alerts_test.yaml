rule_files: [../alerts.yaml]
evaluation_interval: 1m
tests:
  - name: two monitors raise each alert once, and only while its fault lasts
    interval: 1m
    input_series:
      - {series: 'freshet_auditing{job="shop", instance="a"}', values: 1x20}
      - {series: 'freshet_auditing{job="shop", instance="b"}', values: 0x20}
      - {series: 'freshet_stale_after_seconds{job="shop", instance="a"}', values: 5x20}
      - {series: 'freshet_stale_after_seconds{job="shop", instance="b"}', values: 5x20}
      - {series: 'freshet_freshness_seconds{job="shop", instance="a", freshet_projection="orders"}', values: 5x2 90x7 0.3x9}
      - {series: 'freshet_freshness_seconds{job="shop", instance="b", freshet_projection="orders"}', values: 5x2 90x7 0.3x9}
      - {series: 'freshet_stale_objects{job="shop", instance="a"}', values: 0x2 7x7 0x9}
      - {series: 'freshet_stale_objects{job="shop", instance="b"}', values: 0x2 7x7 0x9}
      - {series: 'freshet_dead_letters{job="shop", instance="a"}', values: 0x2 1x7 0x9}
      - {series: 'freshet_dead_letters{job="shop", instance="b"}', values: 0x2 1x7 0x9}
      - {series: 'freshet_drift{job="shop", instance="a"}', values: 0x2 3x7 0x9}
      - {series: 'freshet_drift{job="shop", instance="b"}', values: 0x2 3x7 0x9}
      - {series: 'freshet_outbox_age_seconds{job="shop", instance="a"}', values: 900x2 960x7 0x9}
      - {series: 'freshet_outbox_age_seconds{job="shop", instance="b"}', values: 900x2 960x7 0x9}
      - {series: 'freshet_slot_retained_bytes{job="shop", instance="a"}', values: 1073741824x2 2147483648x7 0x9}
      - {series: 'freshet_slot_retained_bytes{job="shop", instance="b"}', values: 1073741824x2 2147483648x7 0x9}
      - {series: 'freshet_connector_running{job="shop", instance="a"}', values: 1x2 0x7 1x9}
      - {series: 'freshet_connector_running{job="shop", instance="b"}', values: 1x2 0x7 1x9}
      - {series: 'freshet_state{job="shop", instance="a", freshet_state="down"}', values: 0x2 1x7 0x9}
      - {series: 'freshet_state{job="shop", instance="b", freshet_state="down"}', values: 0x2 1x7 0x9}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="FreshetDeadLetters", job="shop"}', value: 1}
          - {labels: '{alertname="FreshetDrift", job="shop"}', value: 1}
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="FreshetWindowBroken", job="shop"}', value: 1}
          - {labels: '{alertname="FreshetStaleObjects", job="shop"}', value: 1}
          - {labels: '{alertname="FreshetDeadLetters", job="shop"}', value: 1}
          - {labels: '{alertname="FreshetDrift", job="shop"}', value: 1}
          - {labels: '{alertname="FreshetOutboxOld", job="shop"}', value: 1}
          - {labels: '{alertname="FreshetWALRetained", job="shop"}', value: 1}
          - {labels: '{alertname="FreshetConnectorDown", job="shop"}', value: 1}
          - {labels: '{alertname="FreshetPipelineDown", job="shop"}', value: 1}
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []
    alert_rule_test:
      - alertname: FreshetWindowBroken
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: shop, freshet_projection: orders, severity: critical}
            exp_annotations: {summary: "orders is 1m 30s behind, which is past the agreed window.", runbook_url: "docs/runbook.md#window-broken"}
      - alertname: FreshetWALRetained
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: "The connector's slot holds 2GiB of WAL.", runbook_url: "docs/runbook.md#wal-retained"}

  - name: failover from a partitioned monitor that then exits fires no alert
    interval: 1m
    input_series:
      - {series: 'freshet_auditing{job="shop", instance="a"}', values: 1x5 stale}
      - {series: 'freshet_auditing{job="shop", instance="b"}', values: 0x6 1x10}
      - {series: 'freshet_connector_running{job="shop", instance="a"}', values: 0x5 stale}
      - {series: 'freshet_connector_running{job="shop", instance="b"}', values: 1x20}
      - {series: 'freshet_state{job="shop", instance="a", freshet_state="down"}', values: 1x5 stale}
      - {series: 'freshet_state{job="shop", instance="b", freshet_state="down"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: []
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples: []
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []

  - name: each pipeline has its own window and its own monitors
    interval: 1m
    input_series:
      - {series: 'freshet_auditing{job="shop", instance="a"}', values: 1x20}
      - {series: 'freshet_stale_after_seconds{job="shop", instance="a"}', values: 60x20}
      - {series: 'freshet_freshness_seconds{job="shop", instance="a", freshet_projection="orders"}', values: 30x20}
      - {series: 'freshet_auditing{job="gone", instance="b"}', values: 1x2 stale}
      - {series: 'freshet_auditing{job="idle", instance="c"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="FreshetMonitorAbsent", job="gone"}', value: 1}
          - {labels: '{alertname="FreshetMonitorAbsent", job="idle"}', value: 1}

  - name: an alert on a reason fires while the reason lasts
    interval: 1m
    input_series:
      - {series: 'freshet_auditing{job="shop", instance="a"}', values: 1x20}
      - {series: 'freshet_reason{job="shop", instance="a", freshet_code="rebuild-failed"}', values: 0x2 1x7 0x9}
      - {series: 'freshet_reason{job="shop", instance="b", freshet_code="rebuild-failed"}', values: 0x2 1x7 0x9}
      - {series: 'freshet_reason{job="shop", instance="a", freshet_code="snapshot-failing"}', values: 0x2 1x7 0x9}
      - {series: 'freshet_reason{job="shop", instance="a", freshet_code="verify-failed"}', values: 0x20}
      - {series: 'freshet_reason{job="shop", instance="a", freshet_code="states-reverted"}', values: 0x2 1x7 0x9}
      - {series: 'freshet_reason{job="shop", instance="a", freshet_code="restart-unverified"}', values: 1x20}
      - {series: 'freshet_reason{job="shop", instance="a", freshet_code="api-down"}', values: 0x2 1x7 0x9}
      - {series: 'freshet_view_failing{job="shop", instance="a", freshet_projection="sales"}', values: 0x2 1x7 0x9}
      - {series: 'freshet_view_failing{job="shop", instance="b", freshet_projection="sales"}', values: 0x2 1x7 0x9}
      - {series: 'freshet_view_failing{job="shop", instance="a", freshet_projection="orders"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, freshet_code) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="FreshetJobFailing", freshet_code="rebuild-failed"}', value: 1}
          - {labels: '{alertname="FreshetJobFailing", freshet_code="snapshot-failing"}', value: 1}
          - {labels: '{alertname="FreshetStatesReverted"}', value: 1}
          - {labels: '{alertname="FreshetAPIDown"}', value: 1}
          - {labels: '{alertname="FreshetViewFailing"}', value: 1}
      - expr: count by (alertname, freshet_code) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []

  - name: no monitor was ever scraped
    interval: 1m
    input_series:
      - {series: 'up{job="shop", instance="a"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="FreshetMonitorAbsent"}', value: 1}
