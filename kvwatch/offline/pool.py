from kvwatch.offline.forks import child_count as worker_count  # noqa: F401  # SHIM
