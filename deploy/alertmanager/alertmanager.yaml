# One bad node is one page. Replace the two URLs with your own receivers.
route:
  receiver: notices
  group_by: [job, alertname]
  # Long enough for a cause and its symptoms to arrive together.
  group_wait: 1m
  group_interval: 10m
  repeat_interval: 4h
  routes:
    # A slow master is seen from every node, in several phases. Grouping by node or by alert would page for each.
    - matchers: [severity="critical"]
      receiver: pager
      group_by: [job]

inhibit_rules:
  # Once a peer is named, what the others suffer says nothing new. Time inside an SDK is never a peer's doing.
  - source_matchers: [alertname="KvwatchPeerDominatesSlowTime"]
    target_matchers:
      - alertname=~"Kvwatch(PhaseSlow|HopSlow|RequestsSlow|RequestsFailing|HiddenTrouble|IncidentOpen)"
      - phase!~"client_.*"
    equal: [job]
  # The finer finding stands for the coarser.
  - source_matchers: [alertname="KvwatchPhaseSlow"]
    target_matchers: [alertname="KvwatchHopSlow"]
    equal: [job, instance, side, op, hop]
  - source_matchers: ['alertname=~"Kvwatch(PhaseSlow|HopSlow)"']
    target_matchers: [alertname="KvwatchRequestsSlow"]
    equal: [job, instance, side, op]
  - source_matchers: [alertname="KvwatchAbsent"]
    target_matchers: [alertname="KvwatchDown"]
  - source_matchers: [alertname="KvwatchLogsUnreadable"]
    target_matchers: ['alertname=~"KvwatchNo(Access)?Logs"']
    equal: [job, instance]
  - source_matchers: [alertname="KvwatchNatsDisconnected"]
    target_matchers: [alertname="KvwatchNatsDropping"]
    equal: [job, instance]

receivers:
  - name: pager
    webhook_configs:
      - url: http://receiver:9099/page
  - name: notices
    webhook_configs:
      - url: http://receiver:9099/notice
