"""Every metric of the daemon. The exposition and the metric reference both come from this table."""

from typing import Final, Literal, NamedTuple

from kvwatch.logs.kinds import FLUSH_DELAY_S

BUCKETS_MS: Final = (
    0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10, 15, 18, 20, 25, 30, 50, 100, 250, 500,
    1000, 5000, 30000,
)  # fmt: skip
OVERFLOW: Final = "other"  # stands for every label value past a cap
MAX_PEERS: Final = 256
MAX_STREAMS: Final = 64
MAX_PODS: Final = 256
PEER_EXPIRY_S: Final = 3600


def bound_from_ms(limit_ms: float) -> float:
    """The first bucket bound at or above a limit. Alerts use it, since a P99 between bounds is a guess."""
    return next(bound_ms for bound_ms in BUCKETS_MS if bound_ms >= limit_ms)


class Metric(NamedTuple):
    """One row of the table: a metric's full name, its type, its label names and its help text."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str


CATALOGUE: Final[list[Metric]] = []


def _metric(name: str, kind: Literal["counter", "gauge", "histogram"], labels: str, text: str) -> Metric:
    metric = Metric(f"kvwatch_{name}", kind, tuple(labels.split()), text)
    CATALOGUE.append(metric)
    return metric


DROP_REASONS: Final = {
    "oversize_record": "a record was longer than the limit, and lost its end",
    "trace_events": "a trace had too many lines; its access records still count",
    "memory_lines": "under memory pressure, a line's text was let go; its timing still counts",
    "memory_trace": "under memory pressure, a trace with no access record was closed",
    "recorder_rate": "a slow or failed request was over the recorder's write rate",
    "recorder_down": "a slow or failed request came while the state directory could not be written",
    "files": "a log file was past the limit of files followed",
    "incident_late": "a request came too late to be part of incident detection",
    "incident_memory": "a request did not fit in the memory of incident detection",
    "internal_error": "a trace or an output met a bug in kvwatch; access records still count",
    "own_log": "a line of kvwatch's own log did not fit in its buffer, because nothing reads stderr",
}
CLOSE_REASONS: Final = {
    "passed": "every stream that could add to it had moved past it",
    "ttl": "`--ttl` went by since its last line",
    "age": "it was open for too long, as background ids are",
    "size": "it reached the limit of access records",
    "memory": "the memory budget was reached",
}
NOT_UNDERSTOOD_REASONS: Final = {
    "malformed": "it starts like a record, but its prefix or its access fields do not parse",
    "torn": "another process's write cut it short",
    "stray": "a line belongs to no record, as when a rotation cuts a record in two",
    "changed": "a line with a timing, or a worker's operation, is not known to kvwatch, as after an upgrade",
}
LOG_KINDS: Final = tuple(FLUSH_DELAY_S)
OUTPUTS: Final = ("recorder", "snapshots", "otlp")

# fmt: off
REQUESTS: Final = _metric(
    "requests_total", "counter", "side op outcome status", "Requests: one for each access record.")
REQUEST_DURATION: Final = _metric(
    "request_duration_seconds", "histogram", "side op", "Latency of requests. Exemplars are kept traces.")
PHASE_DURATION: Final = _metric(
    "phase_duration_seconds", "histogram", "side op phase",
    "Time spent in a phase, over all requests of the op. Where it was not seen, it counts as 0.")
HOP_DURATION: Final = _metric(
    "hop_duration_seconds", "histogram", "side op hop",
    "Time spent in all phases of the meta or the data hop together, over all requests of the op.")
PHASE_MEASURED: Final = _metric(
    "phase_measured_total", "counter", "side op phase", "Requests in which the phase was seen.")
SLOW_SECONDS: Final = _metric(
    "slow_seconds_total", "counter", "side op phase", "Where the time of slow requests went.")
PEER_SLOW_SECONDS: Final = _metric(
    "peer_slow_seconds_total", "counter", "peer",
    "Time of slow requests that belongs to a suspect, as ip:port. A link's time goes to both ends.")
WORKER_INFO: Final = _metric(
    "worker_info", "gauge", "address pod", "This node's workers, to turn a peer into a name.")
REQUEST_TAGS: Final = _metric(
    "request_tags_total", "counter", "side op tag", "Requests that carry a tag, whatever their status.")
KEYS: Final = _metric(
    "keys_total", "counter", "side op result",
    "Keys that reads asked for, as `hit` or `miss`. A request counts only if its log lines tell both numbers.")
SERVED_DURATION: Final = _metric(
    "served_duration_seconds", "histogram", "work",
    "Time spent as master, on pulls and on URMA writes for requests that began elsewhere. "
    "Work known to have run but too quick to be printed counts as 0; some quick work leaves no line at all.")
SERVED_TAGS: Final = _metric(
    "served_tags_total", "counter", "tag",
    "Traces with a tag and no request here: work for other nodes, and Gets that timed out in the pool.")
INCIDENTS_OPEN: Final = _metric(
    "incidents_open", "gauge", "phase culprit", "Open incidents. The culprit is empty if nobody is named.")

SHARED_MEMORY_USED: Final = _metric(
    "worker_shared_memory_used_bytes", "gauge", "pod", "Shared memory in use, from resource.log.")
SHARED_MEMORY_LIMIT: Final = _metric(
    "worker_shared_memory_limit_bytes", "gauge", "pod", "The limit of shared memory, from resource.log.")
POOL_BUSY: Final = _metric(
    "worker_pool_busy_ratio", "gauge", "pod pool", "How busy an RPC thread pool is, from resource.log.")
POOL_WAITING: Final = _metric(
    "worker_pool_waiting_tasks", "gauge", "pod pool", "Tasks waiting for an RPC thread pool, from resource.log.")
WORKER_GETS: Final = _metric(
    "worker_gets_total", "counter", "pod source",
    "Keys by where they were found (memory, disk, l2, remote, miss) since the worker began, from resource.log.")

CLOCK_OFFSET: Final = _metric(
    "clock_offset_seconds", "gauge", "pod", "How far a pod's log clock is ahead of the one that most pods share.")
SAMPLING: Final = _metric(
    "sampling_detected", "gauge", "", "1 if the datasystem samples its logs, so that counts or phases fall short.")
READ_BYTES: Final = _metric("read_bytes_total", "counter", "log", "Bytes of log read, after decompression.")
RECORDS: Final = _metric("records_total", "counter", "log", "Records read.")
NOT_UNDERSTOOD: Final = _metric(
    "records_not_understood_total", "counter", "reason", "Records that were skipped, or whose timing was.")
LAG_BYTES: Final = _metric("stream_lag_bytes", "gauge", "stream", "Bytes on disk that are not read yet.")
LAG_SECONDS: Final = _metric(
    "stream_lag_seconds", "gauge", "stream", "How long ago the stream was last read to its end.")
CATCHING_UP: Final = _metric(
    "catching_up", "gauge", "", "1 while old logs are being counted, so that rates are not those of the present.")
LAST_RECORD: Final = _metric(
    "last_record_timestamp_seconds", "gauge", "", "When a record was last read; 0 before the first.")
FILES: Final = _metric(
    "files", "gauge", "state",
    "Files that are followed, ignored, unreadable, or unsupported: logs in a form that only offline commands read.")
MISSING_PATHS: Final = _metric("missing_paths", "gauge", "", "PATH arguments that match nothing yet.")
GAPS: Final = _metric("gaps_total", "counter", "", "Files that were removed before they were read to their end.")
GAP_BYTES: Final = _metric("gap_bytes_total", "counter", "", "The bytes known to have been lost in gaps.")
TRUNCATIONS: Final = _metric(
    "truncations_total", "counter", "", "Files whose content was replaced, and read again from their start.")
HOLE_BYTES: Final = _metric("hole_bytes_total", "counter", "", "NUL bytes that were skipped.")
WATCHER_UP: Final = _metric("watcher_up", "gauge", "", "1 if changes wake the tailer; 0 if it only polls.")
OPEN_TRACES: Final = _metric("open_traces", "gauge", "", "Traces that wait for more lines, or are being counted.")
OPEN_TRACE_BYTES: Final = _metric("open_trace_bytes", "gauge", "", "The estimated memory that open traces hold.")
TRACES_CLOSED: Final = _metric("traces_closed_total", "counter", "reason", "Traces closed.")
LATE_LINES: Final = _metric("late_lines_total", "counter", "", "Lines that came after their request was counted.")
DROPPED: Final = _metric("dropped_total", "counter", "reason", "Detail given up to stay within a limit.")
RECORDER_KEPT: Final = _metric("recorder_kept_total", "counter", "", "Requests written to the flight recorder.")
RECORDER_THINNED: Final = _metric(
    "recorder_thinned_total", "counter", "", "Mildly slow requests that were not kept, because they came in a crowd.")
RECORDER_BYTES: Final = _metric("recorder_bytes", "gauge", "", "The size of the flight recorder's database.")
OUTPUT_UP: Final = _metric("output_up", "gauge", "output", "0 while an output cannot be written.")
OTLP_REQUESTS: Final = _metric(
    "otlp_requests_total", "counter", "result",
    "Kept requests for `--otlp`: `sent`, or dropped as `queue_full` or because the receiver `rejected` them. "
    "`partly_rejected` were in a batch of which it rejected some spans, and it does not say which.")
STATE_RESETS: Final = _metric("state_resets_total", "counter", "", "Damaged databases that were set aside.")
BUILD_INFO: Final = _metric("build_info", "gauge", "version build", "The version, and `compiled` or `python`.")

_VERDICT: Final = "kind party culprit end_a end_b"
VERDICT_REQUESTS: Final = _metric(
    "verdict_requests", "gauge", _VERDICT,
    "One series for each verdict that stands: the slow and failed requests that its culprit has delayed. "
    "`kind` is `node`, `link` or `gone`. `party` is a worker's address, or the two addresses of a link.")
VERDICT_LASTED: Final = _metric(
    "verdict_lasted_seconds", "gauge", _VERDICT, "For how long in all it was at fault in the last 30 minutes.")
VERDICT_INFO: Final = _metric(
    "verdict_info", "gauge", "kind party cause since key",
    "A verdict's cause, its start in log time, and the key of its incident. It is 2 on a joiner, and 1 on a daemon.")
CHANGE_TIME: Final = _metric(
    "change_timestamp_seconds", "gauge", "change pod", "When a pod last changed in that way, for ten minutes after it.")
ROLLOUT_WORKER: Final = _metric(
    "rollout_worker", "gauge", "pod state",
    "While workers are stopped in good order: each that was `stopped`, and each that has begun `serving` since.")
ROLLOUT_FAILED: Final = _metric(
    "rollout_failed_requests", "gauge", "scope",
    "The requests that have failed since that rollout began, in the whole `cluster` or on this `node`.")
JUDGED_WORKERS: Final = _metric(
    "judged_workers", "gauge", "", "The workers that this process compares with each other. It is 0 on an agent.")
MISSED_HEARTBEATS: Final = _metric(
    "worker_missed_heartbeats", "gauge", "address pod",
    "How long a worker has written nothing, in intervals of resource.log. It is about 1 at most while it lives.")
WORKER_STOPPED: Final = _metric(
    "worker_stopped", "gauge", "address pod", "1 if the worker has begun to shut down in good order.")
SLO_REQUESTS: Final = _metric(
    "slo_requests_total", "counter", "side op slo result",
    "Requests that met an objective of `--slo` (`good`), or were too slow or failed (`bad`).")
SLO_BUDGET: Final = _metric("slo_budget_ratio", "gauge", "slo", "The share of requests that may miss the objective.")

FROM_REQUESTS: Final = (  # they add up across restarts
    REQUESTS, REQUEST_DURATION, PHASE_DURATION, HOP_DURATION, PHASE_MEASURED, SLOW_SECONDS, PEER_SLOW_SECONDS,
    REQUEST_TAGS, KEYS, SERVED_DURATION, SERVED_TAGS, SLO_REQUESTS,
)
# fmt: on
