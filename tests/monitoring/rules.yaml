# Run with `promtool test rules`. Each case names all that fires, so a false alarm fails it too.
rule_files: [../../charts/holdfast/files/rules.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy installation, through a short vacancy and write conflicts, fires nothing
    interval: 1m
    input_series:
      - {series: 'holdfast_reconciler{job="holdfast",pod="a"}', values: 1x20}
      - {series: 'holdfast_reconciler{job="holdfast",pod="b"}', values: 0x20}
      - {series: 'holdfast_redis_up{job="holdfast",pod="a"}', values: 1x20}
      - {series: 'holdfast_lock_vacant{job="holdfast",lock_namespace="shop",lock="billing"}', values: 0x18 1 1}
      - {series: 'holdfast_grants_lapsed_total{job="holdfast"}', values: 0x9 1x10}
      - {series: 'holdfast_api_writes_total{job="holdfast",kind="pod",result="conflict"}', values: 0+5x20}
      - {series: 'holdfast_redis_call_duration_seconds_bucket{job="holdfast",le="0.01"}', values: 0+60x20}
      - {series: 'holdfast_redis_call_duration_seconds_bucket{job="holdfast",le="+Inf"}', values: 0+60x20}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 20m, exp_samples: []}

  - name: every replica is gone
    interval: 1m
    input_series:
      - {series: 'holdfast_reconciler{job="holdfast"}', values: 1x5 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - expr: *firing
        eval_time: 9m
        exp_samples: [{labels: '{alertname="HoldfastOperatorAbsent"}', value: 1}]

  - name: no replica reconciles, and one has lost Redis
    interval: 1m
    input_series:
      - {series: 'holdfast_reconciler{job="holdfast",pod="a"}', values: 0x5}
      - {series: 'holdfast_redis_up{job="holdfast",pod="a"}', values: 1x5}
      - {series: 'holdfast_redis_up{job="holdfast",pod="b"}', values: 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="HoldfastNoReconciler"}', value: 1}
          - {labels: '{alertname="HoldfastRedisUnreachable"}', value: 1}

  - name: a lock stays vacant while the reconciler moves
    interval: 1m
    input_series:
      - {series: 'holdfast_lock_vacant{job="holdfast",pod="a",lock_namespace="shop",lock="billing"}', values: 1 1 stale}
      - {series: 'holdfast_lock_vacant{job="holdfast",pod="b",lock_namespace="shop",lock="billing"}', values: _ _ 1 1}
    alert_rule_test:
      - alertname: HoldfastLockHasNoHolder
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, lock_namespace: shop, lock: billing}
            exp_annotations:
              summary: Lock shop/billing has no holder.
              description: Run `holdfast status billing -n shop` for the cause.

  - name: Redis is slow, grants lapse and writes fail
    interval: 1m
    input_series:
      - {series: 'holdfast_reconciler{job="holdfast"}', values: 1x20}
      - {series: 'holdfast_grants_lapsed_total{job="holdfast"}', values: 0+1x20}
      - {series: 'holdfast_api_writes_total{job="holdfast",kind="pod",result="error"}', values: 0+5x20}
      - {series: 'holdfast_redis_call_duration_seconds_bucket{job="holdfast",le="0.25"}', values: 0+30x20}
      - {series: 'holdfast_redis_call_duration_seconds_bucket{job="holdfast",le="1"}', values: 0+60x20}
      - {series: 'holdfast_redis_call_duration_seconds_bucket{job="holdfast",le="+Inf"}', values: 0+60x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="HoldfastApiWritesFailing"}', value: 1}
          - {labels: '{alertname="HoldfastGrantsLapsing"}', value: 1}
          - {labels: '{alertname="HoldfastRedisSlow"}', value: 1}
