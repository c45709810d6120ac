# Cases for `promtool test rules`. Each lists all that fires, so a false alarm fails too.
rule_files: [../../deploy/prometheus/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a system that is well, seen by two targets
    interval: 1m
    input_series:
      - { series: 'jobkeel_store_up{connection="default"}', values: 1x20 }
      - { series: 'jobkeel_workers', values: 1x20 }
      - { series: 'jobkeel_jobs{instance="a", queue="mail", state="ready"}', values: 600x20 }
      - { series: 'jobkeel_jobs{instance="b", queue="mail", state="ready"}', values: 600x20 }
      - { series: 'jobkeel_queue_workers{queue="mail"}', values: 1x20 }
      - { series: 'jobkeel_jobs{queue="retired", state="ready"}', values: 0x20 }
      - { series: 'jobkeel_queue_workers{queue="retired"}', values: 0x20 }
      - { series: 'jobkeel_oldest_ready_job_age_seconds{queue="held"}', values: 900x20 }
      - { series: 'jobkeel_queue_paused{queue="held"}', values: 1x20 }
      - { series: 'jobkeel_runs_total{queue="mail", name="a", outcome="succeeded"}', values: 0+100x20 }
      - { series: 'jobkeel_runs_total{queue="mail", name="a", outcome="failed"}', values: 0+5x20 }
      - { series: 'jobkeel_dead_letters_total{queue="mail", name="a"}', values: 7x20 }
      - { series: 'jobkeel_outbox_lag_seconds{outbox="broker"}', values: 1x20 }
      - { series: 'jobkeel_oldest_unwritten_outcome_age_seconds', values: 0.5x20 }
      - { series: 'jobkeel_worker_oldest_unwritten_outcome_age_seconds', values: 0x20 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 20m, exp_samples: [] }

  - name: a system in every kind of trouble
    interval: 1m
    input_series:
      - { series: 'jobkeel_store_up{connection="default"}', values: 0x20 }
      - { series: 'jobkeel_workers', values: 0x20 }
      - { series: 'jobkeel_jobs{queue="mail", state="ready"}', values: 1001x20 }
      - { series: 'jobkeel_queue_workers{queue="mail"}', values: 0x20 }
      - { series: 'jobkeel_oldest_ready_job_age_seconds{queue="mail"}', values: 900x20 }
      - { series: 'jobkeel_queue_paused{queue="mail"}', values: 0x20 }
      - { series: 'jobkeel_runs_total{queue="mail", name="a", outcome="succeeded"}', values: 0+100x20 }
      - { series: 'jobkeel_runs_total{queue="mail", name="a", outcome="timed_out"}', values: 0+20x20 }
      - { series: 'jobkeel_dead_letters_total{queue="mail", name="a"}', values: 0+1x20 }
      - { series: 'jobkeel_outbox_lag_seconds{outbox="broker"}', values: 61x20 }
      - { series: 'jobkeel_oldest_unwritten_outcome_age_seconds', values: 11x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="JobkeelBacklog"}', value: 1 }
          - { labels: '{alertname="JobkeelLongWait"}', value: 1 }
          - { labels: '{alertname="JobkeelNoWorker"}', value: 2 }
          - { labels: '{alertname="JobkeelFailures"}', value: 1 }
          - { labels: '{alertname="JobkeelDeadLetters"}', value: 1 }
          - { labels: '{alertname="JobkeelUnwrittenOutcomes"}', value: 1 }
          - { labels: '{alertname="JobkeelOutboxLag"}', value: 1 }
          - { labels: '{alertname="JobkeelStoreDown"}', value: 1 }

  - name: a first failure in a queue that had no series, but not old failures on a new target
    interval: 1m
    input_series:
      - { series: 'jobkeel_workers{instance="a"}', values: 1x40 }
      - { series: 'jobkeel_dead_letters_total{instance="a", queue="new", name="a"}', values: _x3 1x37 }
      - { series: 'jobkeel_dead_letters_total{instance="a", queue="fine", name="a"}', values: _x3 0x37 }
      - { series: 'jobkeel_dead_letters_total{instance="a", queue="old", name="a"}', values: 7x40 }
      # This one starts late, and is cut off from the store for a while.
      - { series: 'jobkeel_workers{instance="b"}', values: _x2 1x5 stale _x9 1x20 }
      - { series: 'jobkeel_dead_letters_total{instance="b", queue="old", name="a"}', values: _x2 7x5 stale _x9 7x20 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="JobkeelDeadLetters"}', eval_time: 2m, exp_samples: [] }
      - expr: count by (queue) (ALERTS{alertname="JobkeelDeadLetters", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{queue="new"}', value: 1 }]
      - expr: count by (queue) (ALERTS{alertname="JobkeelDeadLetters", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{ labels: '{queue="new"}', value: 1 }]
      - { expr: 'ALERTS{alertname="JobkeelDeadLetters"}', eval_time: 20m, exp_samples: [] }

  - name: the store answers, but is too slow to read
    interval: 1m
    input_series:
      - { series: 'jobkeel_store_up{connection="default"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="JobkeelNotRead"}', value: 1 }

  - name: no target answers
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="JobkeelNotScraped"}', value: 1 }
