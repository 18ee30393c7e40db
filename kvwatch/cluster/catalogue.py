"""The metrics of cluster mode. None has the name of a count that an agent exports, so nothing is counted twice."""

from typing import Final, Literal

from kvwatch.metrics.catalogue import Metric

MAX_BLAME_SERIES: Final = 5000  # of each metric that has names of pods as labels

CATALOGUE: Final[list[Metric]] = []


def _metric(name: str, kind: Literal["counter", "gauge"], labels: str, text: str) -> Metric:
    metric = Metric(f"kvwatch_{name}", kind, tuple(labels.split()), text)
    CATALOGUE.append(metric)
    return metric


DROP_REASONS: Final = {
    "buffer": "a message did not fit in the buffer while NATS was down or slow",
    "too_large": "a message was larger than the server accepts",
    "rate": "a slow or failed request was over the rate at which an agent ships them",
    "cluster_share": "in a large cluster, a slow or failed request was only counted; this is normal there",
    "announcements": "an announced trace id did not fit among those that wait for an answer",
    "lines": "a line could not be read again, or its trace had too many",
}
SKIP_REASONS: Final = {
    "malformed": "it does not decode",
    "newer": "it comes from a later version of kvwatch",
    "expired": "the stream dropped it before it was read; this counts all subjects, so it is an upper bound",
}
CLOSE_REASONS: Final = {
    "watermark": "every agent had answered",
    "ttl": "an agent had been silent for `--ttl`",
    "age": "an agent is heard, but has been behind for too long",
    "memory": "the memory budget was reached",
}

# fmt: off
CONNECTED: Final = _metric("nats_connected", "gauge", "", "1 while the stream can be written and read.")
PUBLISHED_BYTES: Final = _metric("nats_published_bytes_total", "counter", "", "Bytes that NATS has acknowledged.")
BUFFERED_BYTES: Final = _metric("nats_buffered_bytes", "gauge", "", "Bytes that wait to be published.")
DROPPED: Final = _metric("nats_dropped_total", "counter", "reason", "What was not shipped, to stay within a limit.")
SKIPPED: Final = _metric("nats_skipped_messages_total", "counter", "reason", "Messages that could not be used.")
BACKLOG: Final = _metric("nats_backlog_messages", "gauge", "", "How far behind the end of the stream the reader is.")
RING_SECONDS: Final = _metric(
    "nats_ring_seconds", "gauge", "", "On agents: how long ago the oldest line that can still be asked for was read.")

REQUESTS: Final = _metric(
    "cluster_requests_total", "counter", "side op outcome", "On joiners: slow and failed requests, as whole traces.")
SLOW_SECONDS: Final = _metric(
    "cluster_slow_seconds_total", "counter", "side op phase culprit",
    "Where the time of slow requests went, by each request's culprit. That is empty for a link.")
PEER_SLOW_SECONDS: Final = _metric(
    "cluster_peer_slow_seconds_total", "counter", "caller peer",
    "Time of slow requests that belongs to a suspect, by entry worker. A link's time goes to its far end.")
INCIDENTS_OPEN: Final = _metric(
    "cluster_incidents_open", "gauge", "phase culprit", "Open incidents. Every joiner has the same: take the max.")
CLOCK_OFFSET: Final = _metric(
    "cluster_clock_offset_seconds", "gauge", "pod", "How far a pod's log clock is ahead of most of the cluster's.")
AGENTS: Final = _metric("cluster_agents", "gauge", "state", "Agents that are heard, or silent for `--ttl` or more.")
PARTITIONS: Final = _metric("cluster_partitions", "gauge", "state", "Partitions whose joiner is heard, or silent.")
OPEN_TRACES: Final = _metric("cluster_open_traces", "gauge", "", "Traces that wait for the agents' answers.")
TRACES_CLOSED: Final = _metric("cluster_traces_closed_total", "counter", "reason", "Traces closed by a joiner.")
REVISED: Final = _metric(
    "cluster_traces_revised_total", "counter", "", "Kept traces that were diagnosed again because more lines came.")
# fmt: on
