rule_files: [../../deploy/alerts.yml]
tests:
  - name: a healthy system raises nothing
    interval: 1m
    input_series:
      - { series: 'saga_batches_total{service="order"}', values: 0+60x30 }
      - { series: 'saga_loop_stalled{service="order",loop="relay"}', values: 0+0x30 }
      - { series: 'saga_parked{service="order"}', values: 0+0x30 }
      - { series: 'saga_cdc_connected{service="order"}', values: 1+0x30 }
      - { series: 'saga_cdc_slot_lost{service="order"}', values: 0+0x30 }
      - { series: 'saga_cdc_retained_bytes{service="order"}', values: 50000000+0x30 }
      - { series: 'saga_cdc_resent_total{service="order"}', values: 3+0x30 }
      - { series: 'saga_webhooks_oldest_seconds{service="order"}', values: 2+0x30 }
      - { series: 'saga_webhooks_total{service="order",outcome="failed"}', values: 0+1x30 }
      - { series: 'saga_webhooks_total{service="order",outcome="expired"}', values: 0+0x30 }
      - { series: 'saga_ended_total{outcome="COMPLETED"}', values: 0+90x30 }
      - { series: 'saga_ended_total{outcome="FAILED"}', values: 0+10x30 }
      - { series: 'saga_records_read_total{service="order",partition="0"}', values: 0+6000x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 30m, exp_samples: [] }
  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - { series: 'saga_batches_total{service="payment"}', values: 0+60x5 }
      - { series: 'saga_loop_stalled{service="order",loop="relay"}', values: 1+0x30 }
      - { series: 'saga_outbox_oldest_seconds{service="order"}', values: 0+60x30 }
      - { series: 'saga_consumer_lag{service="order",partition="0"}', values: 20000+0x30 }
      - { series: 'saga_parked{service="order"}', values: 1+0x30 }
      - { series: 'saga_cdc_connected{service="order"}', values: 0+0x30 }
      - { series: 'saga_cdc_slot_lost{service="order"}', values: 1+0x30 }
      - { series: 'saga_cdc_retained_bytes{service="payment"}', values: 2000000000+0x30 }
      - { series: 'saga_cdc_resent_total{service="order"}', values: 0+1x30 }
      - { series: 'saga_deferred{service="order"}', values: 1+0x30 }
      - { series: 'saga_events_foreign_total{service="order"}', values: 0+1x30 }
      - { series: 'saga_escalated{service="order"}', values: 1+0x30 }
      - { series: 'saga_failing_calls{service="shipping"}', values: 1+0x30 }
      - { series: 'saga_webhooks_oldest_seconds{service="order"}', values: 0+60x30 }
      - { series: 'saga_webhooks_total{service="order",outcome="expired"}', values: 0+1x30 }
      - { series: 'saga_ended_total{outcome="FAILED"}', values: 0+10x30 }
      - { series: 'saga_duration_seconds_bucket{le="30"}', values: 0+0x30 }
      - { series: 'saga_duration_seconds_bucket{le="120"}', values: 0+10x30 }
      - { series: 'saga_duration_seconds_bucket{le="+Inf"}', values: 0+10x30 }
      - { series: 'saga_records_read_total{service="order",partition="0"}', values: 0+6000x30 }
      - { series: 'saga_records_read_total{service="order",partition="1"}', values: 0+1x30 }
      - { series: 'saga_records_read_total{service="order",partition="2"}', values: 0+1x30 }
      - { series: 'saga_records_read_total{service="order",partition="3"}', values: 0+1x30 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples: [{ labels: "{}", value: 18 }]
