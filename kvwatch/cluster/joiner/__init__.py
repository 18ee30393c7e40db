"""`kvwatch join`: puts the lines from all agents together into whole traces.

`partition_reader` reads the stream. Lines wait in `open_traces` until the `roster` shows that every agent has
answered; then the `finisher` diagnoses and keeps them. Heartbeats and counts go to `cluster_view`, which feeds the
incidents. The `announcer` speaks to the agents. `service` wires these together.
"""
