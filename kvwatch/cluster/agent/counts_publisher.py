from kvwatch.cluster.counts_publisher import CountsPublisher as CountsPublisher  # SHIM
