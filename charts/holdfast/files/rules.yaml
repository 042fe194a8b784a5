# The chart narrows each job matcher to its own release.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastOperatorAbsent
        expr: absent(holdfast_reconciler{job="holdfast"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Holdfast replica answers, so grants are not renewed.
          description: Look at the operator's pods and their logs.
      - alert: HoldfastNoReconciler
        expr: max(holdfast_reconciler{job="holdfast"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Holdfast replica reconciles, so Elect locks are not renewed.
          description: The replicas cannot take their Lease. Check the API server, then run `holdfast doctor`.
      - alert: HoldfastRedisUnreachable
        expr: min(holdfast_redis_up{job="holdfast"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A Holdfast replica cannot reach Redis, so it grants and renews nothing.
          description: Run `holdfast doctor` for the cause.
      - alert: HoldfastLockHasNoHolder
        expr: max by (lock_namespace, lock) (holdfast_lock_vacant{job="holdfast"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Lock {{ $labels.lock_namespace }}/{{ $labels.lock }} has no holder.
          description: Run `holdfast status {{ $labels.lock }} -n {{ $labels.lock_namespace }}` for the cause.
      - alert: HoldfastGrantsLapsing
        expr: sum(increase(holdfast_grants_lapsed_total{job="holdfast"}[15m])) > 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Grants keep running out instead of being renewed or released.
          description: Look for failing nodes, crash-looping holders or a slow Redis.
      - alert: HoldfastRedisSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (le) (rate(holdfast_redis_call_duration_seconds_bucket{job="holdfast"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Redis takes over 250 ms to answer, which puts short leases at risk.
          description: Check its load and the network.
      - alert: HoldfastApiWritesFailing
        expr: sum by (kind) (rate(holdfast_api_writes_total{job="holdfast",result="error"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Holdfast's {{ $labels.kind }} writes to the API server keep failing.
          description: Run `holdfast doctor` to check RBAC and admission control.
