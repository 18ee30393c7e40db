"""Cluster mode: whole traces and incidents from many nodes, through NATS JetStream. docs/cluster.md has the design.

| Module | Job |
|---|---|
| `protocol` | The messages, and how often they are sent |
| `connection` | One connection to NATS. Only this module imports the client |
| `session` | Connects again after a failure, and publishes its `outbox`, its counts and heartbeats |
| `counts_publisher` | Ships the counts behind incidents exactly once |
| `bounded_counts` | Keeps those counts small, however many peers a node has |
| `agent` | Runs in each daemon, and ships that node's lines |
| `joiner` | Puts the lines of all nodes together |
| `own_nats` | A joiner that runs its own nats-server |
"""
