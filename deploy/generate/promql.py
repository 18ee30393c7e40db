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


def copy_label(expression: str, source: str, target: str) -> str:
    """Where `source` is empty, `target` stays as it is."""
    return f'label_replace({expression}, "{target}", "$1", "{source}", "(.+)")'


def worker_names() -> str:
    """One series with the `pod` for each worker's `address`.

    A node that has died keeps its name for an hour, or an alert about it would start over under another.
    """
    workers = "2 * kvwatch_worker_info or last_over_time(kvwatch_worker_info[1h])"
    return f"group by (job, address, pod) (topk by (job, address) (1, {workers}))"


def named(expression: str, label: str, names: str = "kvwatch:worker_name") -> str:
    """Replaces the address in `label` with its worker's pod, where some node knows it."""
    known = f"{expression} * on (job, {label}) group_left (pod) {copy_label(names, 'address', label)}"
    either = f"\n  ({known})\n  or ignoring (pod) {expression}"
    return f"max without (pod) ({copy_label(either, 'pod', label)})"


def open_incidents(on_nodes: str, on_joiners: str = "kvwatch_cluster_incidents_open") -> str:
    """Joiners see whole traces, so where there are any, their list replaces those of the nodes."""
    either = f"{on_joiners} > 0 or ({on_nodes} unless on (job) kvwatch_cluster_agents)"
    return f"group by (job, phase, culprit) ({either})"
