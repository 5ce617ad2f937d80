# Alerts on what `nsscachectl fleet --prometheus --output FILE` writes.
groups:
  - name: nsscache-fleet
    rules:
      - alert: NsscacheNodesBehind
        # On a busy feed some node is always a moment behind, so it has to be the same one throughout.
        expr: count without (node) (count_over_time(nsscache_fleet_node_problem{problem="behind"}[10m]) >= on (instance) group_left count_over_time(nsscache_fleet_serial[10m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} or more nodes have lacked the feed's news for ten minutes"
          description: "People who have been shut out since can still log in there. `nsscachectl fleet` names the nodes."

      - alert: NsscacheNodesInTrouble
        expr: nsscache_fleet_problems{problem!="behind"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes have the problem {{ $labels.problem }}"
          description: "`nsscachectl fleet` names them. Run `nsscachectl status` there."

      - alert: NsscacheFleetUnseen
        expr: time() - nsscache_fleet_timestamp_seconds > 900 or nsscache_fleet_nodes == 0
        labels: { severity: warning }
        annotations:
          summary: "The report on the fleet is old, or has no node"
          description: "See to the job that runs `nsscachectl fleet`, and to the web server's log."
