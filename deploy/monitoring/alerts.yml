# Prometheus alert rules for one target, whose servers are scraped as the job `zeroshot`.
# See docs/operations.md#alerts-and-a-dashboard. Adjust the thresholds to your load and budget.
groups:
  - name: zeroshot
    rules:
      - alert: ZeroshotServerDown
        expr: up{job="zeroshot"} == 0 or absent(up{job="zeroshot"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape the Zeroshot server {{ $labels.instance }}."
          description: "Check the server and its database, and that the metrics key has not expired."

      - alert: ZeroshotDiskAlmostFull
        expr: zeroshot_storage_free_bytes / zeroshot_storage_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} free."
          description: "Runs stop when it is full. Add space, or shorten the `--keep-*` periods."

      # A run that stays in the queue is not in the histogram yet, so the next rule covers that.
      - alert: ZeroshotQueueSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(zeroshot_queue_wait_seconds_bucket[1h]))) > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One run in ten waits more than {{ $value | humanizeDuration }} to start."
          description: "Raise `--max-runs` or the team's `--max-running`, or add a server."

      - alert: ZeroshotQueueStuck
        expr: |
          sum(max by (team) (zeroshot_runs_queued)) > 0
            and sum(increase(zeroshot_queue_wait_seconds_count[10m])) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs are queued, and none has started for an hour."
          description: "See `zeroshot server list` and `zeroshot list --all-teams --state queued`."

      - alert: ZeroshotRunsFailing
        expr: |
          sum(increase(zeroshot_runs_finished_total{state="failed"}[1h]))
            / sum(increase(zeroshot_runs_finished_total[1h])) > 0.5
            and sum(increase(zeroshot_runs_finished_total[1h])) >= 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last hour's runs have failed."
          description: "Look for a common reason in `zeroshot list --all-teams --state failed`."

      # A change that fails its CI or has a conflict has another outcome, and goes back for repair.
      - alert: ZeroshotDeliveriesFailing
        expr: sum(increase(zeroshot_deliveries_total{outcome="failed"}[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | printf "%.0f" }} deliveries have ended with an error in an hour.'
          description: "Check the forge, and the Git credentials of the runs that have failed."

      - alert: ZeroshotSpendHigh
        expr: sum by (team) (increase(zeroshot_cost_usd_total[1h])) > 100
        labels: {severity: warning}
        annotations:
          summary: 'The team {{ $labels.team }} has spent ${{ $value | printf "%.0f" }} in an hour.'
          description: "See `zeroshot spend --by user --team {{ $labels.team }} --since 1d`."

      - alert: ZeroshotDatabaseSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(zeroshot_store_seconds_bucket[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The database takes up to {{ $value | humanizeDuration }} to answer {{ $labels.instance }}."
          description: "Check the load and the disk of the database's machine."
