"""Whole traces from many nodes, through NATS JetStream. Only `bus` imports the client, and only `--nats` loads it."""
