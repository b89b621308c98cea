# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a lone voter and a brief election raise nothing, and three voters that have lost one do
    interval: 1m
    input_series:
      - { series: 'harnessd_voters{space="lone"}', values: 1+0x20 }
      - { series: 'harnessd_failures_tolerated{space="lone"}', values: 0+0x20 }
      - { series: 'harnessd_quorum{space="lone"}', values: 1 0 1+0x18 }
      - { series: 'harnessd_voters{space="team"}', values: 3+0x20 }
      - { series: 'harnessd_failures_tolerated{space="team"}', values: 0+0x20 }
      - { series: 'harnessd_quorum{space="team"}', values: 1+0x15 0+0x4 }
    promql_expr_test:
      - { eval_time: 2m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 12m
        expr: count by (alertname, space) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="HarnessdNoSpareVoter", space="team"}', value: 1 }]
      - eval_time: 18m
        expr: count by (alertname, space) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="HarnessdNoQuorum", space="team"}', value: 1 }]
