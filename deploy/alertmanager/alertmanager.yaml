# One fault is one notification that names it. Replace the two URLs at the end with your own receivers.
route:
  receiver: notices
  group_by: [job, alertname]
  group_wait: 1m
  group_interval: 10m
  repeat_interval: 4h
  routes:
    # This alert is only there to mute others.
    - matchers: [alertname="KvwatchRecentVerdict"]
      receiver: nobody
    # Verdicts have groups of their own, so that they never wait behind symptoms. The first route that matches wins.
    - matchers: ['alertname=~"Kvwatch(NodeAtFault|LinkAtFault|WorkerGone)"', severity="critical"]
      receiver: pager
      group_wait: 5s
      group_interval: 30s
    - matchers: ['alertname=~"Kvwatch(NodeAtFault|LinkAtFault|Rollout)"']
      receiver: notices
      group_wait: 5s
      group_interval: 30s
    - matchers: [severity="critical"]
      receiver: pager
      group_wait: 30s
      group_interval: 5m
    # A slow master is felt on every node, in several phases. All of that is one notice.
    - matchers: [about="datasystem"]
      receiver: notices
      group_by: [job]

inhibit_rules:
  # A page about a node or link replaces the notice about it, and "gone" says more than "at fault".
  - source_matchers: [severity="critical", party!=""]
    target_matchers: [severity="warning", party!=""]
    equal: [job, party]
  - source_matchers: [alertname="KvwatchWorkerGone"]
    target_matchers: [alertname="KvwatchNodeAtFault"]
    equal: [job, party]
  # Once somebody is named, or during a rollout, what the others suffer is no news. Time inside an SDK is never a peer's doing.
  - source_matchers: [alertname="KvwatchRecentVerdict"]
    target_matchers:
      - alertname=~"Kvwatch(PhaseSlow|HopSlow|RequestsSlow|ServedWorkSlow|HiddenTrouble|IncidentOpen)"
      - phase!~"client_.*"
    equal: [job]
  # Only a page may stand in for a page.
  - source_matchers: [alertname="KvwatchRecentVerdict", mutes="pages"]
    target_matchers: [alertname="KvwatchRequestsFailing"]
    equal: [job]
  # A slow phase says more than its slow hop, and both say more than slow requests.
  - source_matchers: [alertname="KvwatchPhaseSlow"]
    target_matchers: [alertname="KvwatchHopSlow"]
    equal: [job, instance, side, op, hop]
  - source_matchers: ['alertname=~"Kvwatch(PhaseSlow|HopSlow)"']
    target_matchers: [alertname="KvwatchRequestsSlow"]
    equal: [job, instance, side, op]
  - source_matchers: [alertname="KvwatchAbsent"]
    target_matchers: [alertname="KvwatchDown"]
  - source_matchers: ['alertname=~"KvwatchLogs(Unreadable|Unsupported)"']
    target_matchers: ['alertname=~"KvwatchNo(Access)?Logs"']
    equal: [job, instance]
  - source_matchers: [alertname="KvwatchNatsDisconnected"]
    target_matchers: [alertname="KvwatchNatsDropping"]
    equal: [job, instance]

receivers:
  - name: nobody
  - name: pager
    webhook_configs:
      - url: http://receiver:9099/page
  - name: notices
    webhook_configs:
      - url: http://receiver:9099/notice
