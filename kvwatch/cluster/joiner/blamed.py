from kvwatch.cluster.joiner.blame_metrics import BlameMetrics  # SHIM

Blamed = BlameMetrics  # SHIM
