# Every scraped process reports the same system, so each rule takes the maximum across them.
groups:
  - name: jobkeel
    rules:
      - alert: JobkeelBacklog
        expr: max by (queue) (jobkeel_jobs{state="ready"}) > 1000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Queue {{ $labels.queue }} has {{ $value }} ready jobs."
          description: Add workers or processes, or find the job that has become slow.

      - alert: JobkeelLongWait
        expr: >-
          max by (queue) (jobkeel_oldest_ready_job_age_seconds) > 300
          unless on (queue) jobkeel_queue_paused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A job in queue {{ $labels.queue }} has waited {{ $value | humanizeDuration }}."
          description: Run jobkeel doctor. It may be a job that no worker knows.

      - alert: JobkeelNoWorker
        expr: >-
          max by (queue) (jobkeel_queue_workers) == 0
          and on (queue) jobkeel_jobs{state=~"ready|running"} > 0
          or max(jobkeel_workers) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No worker serves {{ with $labels.queue }}queue {{ . }}{{ else }}any queue{{ end }}."
          description: Jobs are kept, but none runs. Start a worker, and check its --queue.

      - alert: JobkeelFailures
        expr: >-
          sum by (queue) (max by (queue, name, outcome) (rate(jobkeel_runs_total{outcome=~"failed|timed_out|crashed"}[10m])))
          / sum by (queue) (max by (queue, name, outcome) (rate(jobkeel_runs_total[10m]))) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs in queue {{ $labels.queue }} fail."
          description: The workers' log has each error.

      - alert: JobkeelDeadLetters
        # A queue's first failure may start a series at 1, which increase() does not see. Such a
        # series has fewer samples than jobkeel_workers, which is in every scrape that can have it.
        expr: >-
          max by (queue, name) (
            increase(jobkeel_dead_letters_total[15m]) > 0
            or jobkeel_dead_letters_total > 0
            and count_over_time(jobkeel_dead_letters_total[15m])
            < ignoring (queue, name) group_left () count_over_time(jobkeel_workers[15m])
          )
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} has failed for good."
          description: See jobkeel failed. Once the cause is mended, run jobkeel retry.

      - alert: JobkeelUnwrittenOutcomes
        expr: max({__name__=~"jobkeel(_worker)?_oldest_unwritten_outcome_age_seconds"}) > 10
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A job ended {{ $value | humanizeDuration }} ago, and the store does not know yet."
          description: Such jobs run again if their worker dies. Run jobkeel doctor.

      - alert: JobkeelOutboxLag
        expr: max by (outbox) (jobkeel_outbox_lag_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.outbox }} outbox is {{ $value | humanizeDuration }} behind."
          description: Check that workers are up, and can reach the broker and the application's database.

      - alert: JobkeelStoreDown
        expr: min by (connection) (jobkeel_store_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The store of connection {{ $labels.connection }} does not answer."
          description: Enqueues fail. Workers go on by themselves once it is back.

      - alert: JobkeelNotRead
        expr: min(jobkeel_store_up) == 1 unless on () jobkeel_workers
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The stores answer, but their metrics cannot be read in time.
          description: The alerts about queues cannot fire. See the log of the scraped process.

      - alert: JobkeelNotScraped
        expr: absent(jobkeel_store_up)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus reaches neither the API nor a worker.
          description: No other alert of this group can fire until it does.
