"""Queries that the rules and the dashboards must agree on."""

# Tags that say a request needed rescuing, or a part of it failed, whatever its status.
HIDDEN_TROUBLE = (
    "several_attempts", "rpc_retry", "tcp_fallback", "urma_failure", "remote_get_failed", "master_request_failed",
)  # fmt: skip


def served_p99(buckets: str, counts: str, busiest: str) -> str:
    """The P99 of served work, with the work that left no line counted as 0.

    Quick work is mostly not logged, so the histogram alone holds the slow tail. Keys are spread by hash, so a
    node serves at most about as many calls as the busiest node makes. What `counts` lacks of that number is
    added to every bucket.
    """
    unlogged = f"clamp_min({busiest} - on (job) group_right () {counts}, 0)"
    return f"histogram_quantile(0.99,\n  {buckets}\n  + on (job, instance, work) group_left ()\n  {unlogged}\n)"


def named(expression: str, label: str, workers: str = "kvwatch_worker_info") -> str:
    """Replaces the address in `label` with its worker's pod name, where some node knows it."""
    pods = f'label_replace(group by (job, address, pod) ({workers}), "{label}", "$1", "address", "(.+)")'
    known = f"{expression} * on (job, {label}) group_left (pod) topk by (job, {label}) (1, {pods})"
    return f'label_replace(\n  ({known})\n  or ignoring (pod) {expression},\n  "{label}", "$1", "pod", "(.+)"\n)'
