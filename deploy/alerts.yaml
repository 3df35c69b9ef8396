# Prometheus alert rules. Every hub and worker exports the same fleet gauges, hence max().
# They assume one fleet for each Prometheus; with more, add your fleet's label to each `by`.
groups:
  - name: fleethub
    rules:
      - alert: FleethubDown
        expr: absent(fleethub_database_up == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No hub or worker is running with a database that it can read.
          runbook: docs/monitoring.md#fleethubdown

      - alert: FleethubNoWorker
        expr: min(fleethub_sweep_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, so changes are accepted but not delivered.
          runbook: docs/monitoring.md#fleethubnoworker

      - alert: FleethubTasksLagging
        expr: max by (task) (fleethub_oldest_pending_task_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.task }} task has waited {{ $value | humanizeDuration }}."
          runbook: docs/monitoring.md#fleethubtaskslagging

      - alert: FleethubRedisFailing
        expr: sum(increase(fleethub_redis_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Redis is not taking tasks.
          runbook: docs/monitoring.md#fleethubredisfailing

      - alert: FleethubServerErrors
        expr: sum(rate(fleethub_requests_total{code=~"5.."}[5m])) / sum(rate(fleethub_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The hub fails {{ $value | humanizePercentage }} of its requests."
          runbook: docs/monitoring.md#fleethubservererrors

      - alert: FleethubResourcesFailing
        expr: max by (reason) (fleethub_failures) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} placed resources are failing with {{ $labels.reason }}."
          runbook: docs/monitoring.md#fleethubresourcesfailing

      - alert: FleethubPlacementsStuck
        expr: max by (phase) (fleethub_placements{phase=~"Halted|Unscheduled|Deleting"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} placements are {{ $labels.phase }}."
          runbook: docs/monitoring.md#fleethubplacementsstuck

      - alert: FleethubMembersSilent
        expr: max(fleethub_members{state="Silent"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agents of {{ $value }} members have stopped calling the hub."
          runbook: docs/monitoring.md#fleethubmemberssilent

      - alert: FleethubDeliveryHeld
        expr: max(fleethub_delivery_paused) > 0 or max(fleethub_members{state="Held"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The database was restored, and members are waiting for an operator.
          runbook: docs/monitoring.md#fleethubdeliveryheld

      - alert: FleethubSlowPropagation
        expr: histogram_quantile(0.9, sum by (le) (rate(fleethub_propagation_seconds_bucket[15m]))) > 60
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: One revision in ten takes over a minute to be applied on a member.
          runbook: docs/monitoring.md#fleethubslowpropagation

      - alert: FleethubWebhookFailing
        expr: max(fleethub_webhook_attempts) > 5 and sum(increase(fleethub_webhook_calls_total{outcome="failed"}[15m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook's receiver is not taking events.
          runbook: docs/monitoring.md#fleethubwebhookfailing

      - alert: FleethubRepositoryNotSyncing
        expr: max(fleethub_repository_overdue_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A repository's sync is overdue by {{ $value | humanizeDuration }}, so commits are not rolled out."
          runbook: docs/monitoring.md#fleethubrepositorynotsyncing

      - alert: FleethubAgentCutOff
        expr: time() - fleethub_agent_last_sync_timestamp_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The hub has not answered the agent at {{ $labels.instance }} for five minutes."
          runbook: docs/monitoring.md#fleethubagentcutoff
