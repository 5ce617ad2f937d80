# Alerts on what `nsscachectl status --prometheus --output FILE` writes.
groups:
  - name: nsscache
    rules:
      - alert: NsscacheUnhealthy
        expr: nsscache_ok == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The cache on {{ $labels.instance }} is unusable, or its sync fails"
          description: "Run `nsscachectl status` there. While the sync fails, nobody is revoked."

      - alert: NsscacheSyncStale
        expr: time() - min without (map) (nsscache_map_last_success_timestamp_seconds) > 1800
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has had no good sync for half an hour"
          description: "People who have left since then can still log in there."

      - alert: NsscacheReportStale
        expr: time() - nsscache_status_timestamp_seconds > 900
        labels: { severity: warning }
        annotations:
          summary: "The cache's report on {{ $labels.instance }} is no longer renewed"
          description: "Its other figures are frozen. See to the job that runs `nsscachectl status`."

      - alert: NsscacheMoreSkipped
        expr: nsscache_map_skipped_entries > nsscache_map_skipped_entries offset 1h
        labels: { severity: warning }
        annotations:
          summary: "The sync on {{ $labels.instance }} skips more {{ $labels.map }} entries than an hour ago"
          description: "`nsscachectl sync --dry-run` names them, and says why."
