image:
  # Build it from the Dockerfile, and push it to a registry that your nodes reach.
  repository: localhost/kvwatch
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

logs:
  # The datasystem chart's global.log.logDir. Everything below it is read.
  hostPath: /home/yuanrong/datasystem/logs
  # More directories on the node, such as one that applications write SDK logs to.
  extraHostPaths: []

# The owner of the logs. Their directory is mode 0700, so no other user can read them.
uid: 1002

# The checkpoint, flight recorder and snapshots. On the node, so that they outlive the pod.
# A joiner without a volume uses this path with `-joiner` added.
stateHostPath: /var/lib/kvwatch

# A request is slow, and is kept, from this latency upward. By default that is 5 ms, and more for batch and device calls.
# Give one value for every op, such as 10ms, or a list such as [get=2ms, hetero_mgeth2d=300ms].
slow: ""
# Latency objectives, such as ["get:p99<2ms"]. KvwatchBudgetBurn needs one.
slo: []
# full, or lean: about a quarter of the series, with coarser histograms. See docs/metrics.md.
metrics: full
# The language of pages and verdicts: en or zh.
lang: en
# Other options of `kvwatch run`, such as [--recorder-max-size=2GB].
extraArgs: []

# kvwatch keeps its resident memory under this. The container's limit is a quarter more.
memoryBudgetMiB: 400
cpu:
  request: 100m
  limit: "1"

listenHost: 0.0.0.0  # "[::]" in an IPv6 cluster
port: 9788

# Pages (/ and /trace/<id>) show keys and log lines, so they ask for a password. By default, the chart generates it.
pages:
  # Your own Secret, whose key `password` pages ask for (HTTP basic, any user).
  passwordSecret: ""
  # Serve them to anyone who can reach the pod.
  open: false
  # Also listen on the node, so that an exemplar can link to http://NODE:9788/trace/<id>.
  hostPort: false

# Give these the values of the workers: kvwatch on a node without one raises KvwatchNoLogs.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}

# By default, one joiner runs its own NATS, with a generated token. Set `url` to use your NATS, with JetStream, and
# several joiners. See docs/cluster.md.
nats:
  url: ""  # such as nats://nats.nats:4222; keep credentials out of it
  stream: kvwatch  # one for each datasystem cluster
  # The names of Secrets.
  authSecret: ""  # keys `user` and `password`, or `token`. Without `url`: `token`, in place of the generated one
  # These three need `url`.
  credsSecret: ""  # key `creds`: a NATS credentials file
  caSecret: ""  # key `ca.crt`
  tlsSecret: ""  # keys `tls.crt` and `tls.key`: a client certificate

joiners:
  count: 2  # from 1 to 32. Without nats.url, there is always one
  # Other options of `kvwatch join`.
  extraArgs: []
  # The container's limit is a quarter more, and another 256 MiB if it runs NATS.
  memoryBudgetMiB: 800
  cpu:
    request: 250m
    limit: ""
  storage:
    # By default 2Gi, for the flight recorder and the snapshots, or 3Gi with the joiner's own NATS.
    size: ""
    # If empty, the joiner with its own NATS keeps its state on its node. With nats.url, the default class is used.
    className: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# For the Prometheus Operator. `labels` must match what your Prometheus selects, such as {release: kube-prometheus-stack}.
podMonitor:
  enabled: false
  labels: {}
  interval: 15s

# Enable it in one release only for each Prometheus: the rules cover every job.
prometheusRule:
  enabled: false
  labels: {}
  # Where a browser reaches your Grafana. Alerts link to the Overview and to the runbooks there.
  grafanaUrl: http://localhost:3000
  # Where a browser reaches the joiners' Service. Alerts link to their incident's page there. If it is empty, they link
  # to the Service's name inside the cluster.
  joinerUrl: ""
  # Optional: where your copy of docs/runbooks.md is served, to link to that instead.
  runbookUrl: ""
  # Overrides, with latencies in seconds. docs/runbooks.md lists the names.
  #   - {name: meta_queue, op: get, value: 0.0075}
  #   - {name: error_ratio, value: 0.05}
  #   - {name: latency_factor, value: 5}
  thresholds: []

# ConfigMaps for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"
