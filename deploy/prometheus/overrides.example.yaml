# Thresholds of your own. Load this beside rules.yaml; docs/runbooks.md lists the names. Latencies are in seconds.
groups:
  - name: kvwatch-overrides
    rules:
      - record: kvwatch:threshold:override
        expr: vector(0.0075)
        labels: {name: meta_queue, op: get}
      # Without an op, it holds for every op that has no override of its own.
      - record: kvwatch:threshold:override
        expr: vector(0.02)
        labels: {name: meta_queue}
      - record: kvwatch:threshold:override
        expr: vector(0.05)
        labels: {name: error_ratio}
      # To make every default latency five times as long, as for a cluster on TCP, remove the comment signs.
      # - record: kvwatch:threshold:override
      #   expr: vector(5)
      #   labels: {name: latency_factor}
