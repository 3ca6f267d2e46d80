# Prometheus alert rules. Each names its entry in docs/how-to/runbook.md.
groups:
  - name: saga
    rules:
      - alert: SagaServiceMissing
        expr: |
          group by (service) (max_over_time(saga_batches_total[1d]))
            unless group by (service) (saga_batches_total)
        for: 1m
        labels: { severity: page }
        annotations: { summary: "No replica of {{ $labels.service }} is running" }

      - alert: SagaLoopStalled
        expr: max by (service, loop) (saga_loop_stalled) == 1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "The {{ $labels.loop }} loop of {{ $labels.service }} makes no progress"
          runbook: Kafka is down, or A database is down

      - alert: SagaOutboxStuck
        expr: max by (service) (saga_outbox_oldest_seconds) > 60
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.service }} has events unsent for over a minute"
          runbook: Kafka is down

      - alert: SagaConnectorStopped
        expr: min by (service) (saga_cdc_connected) == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "Debezium is not reading the outbox of {{ $labels.service }}"
          runbook: A connector is stopped, or its slot is lost

      - alert: SagaSlotLost
        expr: max by (service) (saga_cdc_slot_lost) == 1
        labels: { severity: page }
        annotations:
          summary: "The replication slot of {{ $labels.service }} is lost"
          runbook: A connector is stopped, or its slot is lost

      - alert: SagaSlotKeepsWal
        expr: max by (service) (saga_cdc_retained_bytes) > 2^30
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Postgres keeps over 1 GiB of WAL for the slot of {{ $labels.service }}"
          runbook: A connector is stopped, or its slot is lost

      - alert: SagaConnectorSkips
        expr: sum by (service) (increase(saga_cdc_resent_total[10m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: "Events of {{ $labels.service }} were resent, as Debezium skipped them"
          runbook: A connector is stopped, or its slot is lost

      - alert: SagaConsumerBehind
        expr: sum by (service) (saga_consumer_lag) > 10000
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.service }} is over 10,000 events behind" }

      - alert: SagaPartitionSkew
        expr: |
          max by (service) (sum by (service, partition) (rate(saga_records_read_total[10m])))
            > 3 * avg by (service) (sum by (service, partition) (rate(saga_records_read_total[10m]))) > 10
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "One partition carries three times its share" }

      - alert: SagaEventsParked
        expr: max by (service) (saga_parked) > 0
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.service }} has parked events"
          runbook: A bad deploy

      - alert: SagaEventsDeferred
        expr: max by (service) (saga_deferred) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.service }} has events that keep waiting: see `saga parked list`"

      - alert: SagaForeignEvents
        expr: sum(rate(saga_events_foreign_total[5m])) > 0
        labels: { severity: page }
        annotations:
          summary: "Another deployment is writing to this topic"
          runbook: A process is refused its database or its topic

      - alert: SagaEscalated
        expr: max by (service) (saga_escalated) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.service }} has escalated orders"
          runbook: A refund failed

      - alert: SagaProviderFailing
        expr: max by (service) (saga_failing_calls) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Calls to the provider of {{ $labels.service }} keep failing"
          runbook: A provider is down

      - alert: SagaWebhooksUndelivered
        expr: max by (service) (saga_webhooks_oldest_seconds) > 300
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.service }} has webhooks undelivered for over five minutes"
          runbook: Webhooks are not delivered

      - alert: SagaWebhooksLost
        expr: sum by (service) (increase(saga_webhooks_total{outcome=~"expired|faulty"}[1h])) > 0
        labels: { severity: ticket }
        annotations:
          summary: "Webhooks of {{ $labels.service }} expired, or its code failed to make them"
          runbook: Webhooks are not delivered

      - alert: SagaSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(saga_duration_seconds_bucket[5m]))) > 30
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "One saga in a hundred takes over 30 s" }

      - alert: SagaManyFailures
        expr: |
          sum(rate(saga_ended_total{outcome!="COMPLETED"}[10m])) / sum(rate(saga_ended_total[10m])) > 0.5
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "Over half of all sagas fail" }
