# Prometheus alert rules. Scrape all monitors of one pipeline under one job: each alert then fires once for it.
# A metric that a monitor cannot measure is absent, and FreshetPipelineDown or FreshetMonitorAbsent fires instead.
groups:
  - name: freshet
    rules:
      - alert: FreshetWindowBroken
        expr: max by (job, freshet_projection) (freshet_freshness_seconds > ignoring (freshet_projection) group_left freshet_stale_after_seconds)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.freshet_projection }} is {{ $value | humanizeDuration }} behind, which is past the agreed window."
          runbook_url: docs/runbook.md#window-broken

      - alert: FreshetStaleObjects
        expr: max by (job) (freshet_stale_objects) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Objects with a change missing for longer than the window: {{ $value }}."
          runbook_url: docs/runbook.md#window-broken

      - alert: FreshetDeadLetters
        expr: max by (job) (freshet_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "Records that could not be applied: {{ $value }}."
          runbook_url: docs/runbook.md#dead-letters

      - alert: FreshetDrift
        expr: max by (job) (freshet_drift) > 0
        labels: {severity: warning}
        annotations:
          summary: "Differences between the write model and the read model: {{ $value }}."
          runbook_url: docs/runbook.md#drift

      - alert: FreshetJobFailing
        expr: >-
          max by (job, freshet_code)
          (freshet_reason{freshet_code=~"rebuild-failed|rebuild-stuck|rebuild-abandoned|verify-failed|snapshot-failing|capture-broken|projection-unbuilt"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A read model cannot be built or verified: {{ $labels.freshet_code }}. freshet status has the error."
          runbook_url: docs/runbook.md#rebuild-failed

      - alert: FreshetViewFailing
        expr: max by (job, freshet_projection) (freshet_view_failing) == 1
        labels: {severity: warning}
        annotations:
          summary: "A view of {{ $labels.freshet_projection }} fails, so its views no longer change. freshet status has the view and the error."
          runbook_url: docs/runbook.md#view-failing

      - alert: FreshetStatesReverted
        expr: max by (job) (freshet_reason{freshet_code="states-reverted"}) == 1
        labels: {severity: warning}
        annotations:
          summary: The write database lost commits. The read database keeps the reverted states until they are exported.
          runbook_url: docs/runbook.md#states-reverted

      - alert: FreshetOutboxOld
        expr: max by (job) (freshet_outbox_age_seconds) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The outbox's oldest row is {{ $value | humanizeDuration }} old."
          runbook_url: docs/runbook.md#an-old-outbox

      - alert: FreshetWALRetained
        expr: max by (job) (freshet_slot_retained_bytes) > 2^30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The connector's slot holds {{ $value | humanize1024 }}B of WAL."
          runbook_url: docs/runbook.md#wal-retained

      # A server that only one monitor cannot reach is not an outage.
      - alert: FreshetConnectorDown
        expr: max by (job) (freshet_connector_running) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The connector is not running, so events stay in the outbox.
          runbook_url: docs/runbook.md#connect-down

      - alert: FreshetPipelineDown
        expr: min by (job) (freshet_state{freshet_state="down"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Events do not reach the read model. freshet status names the stage.
          runbook_url: docs/runbook.md#where-to-start

      - alert: FreshetAPIDown
        expr: min by (job) (freshet_reason{freshet_code="api-down"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The command service or the query API is not ready. freshet status names which.
          runbook_url: docs/runbook.md#api-down

      # The first operand names a job without an auditing monitor; the second matches if no job had one in the last day.
      - alert: FreshetMonitorAbsent
        expr: >-
          (group by (job) (last_over_time(freshet_auditing[1d])) unless on (job) freshet_auditing == 1)
          or absent_over_time(freshet_auditing[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No monitor audits, so freshness does not advance and the outbox grows.
          runbook_url: docs/runbook.md#monitor-down
