"""The recording rules: each node's latencies and errors, the budgets of objectives, and recent verdicts.

A series that ends in `:over_limit` has the value while that is over its limit, and 0 while it is not. With too few
requests to tell, it has no sample. So its last sample is the last thing known.
"""

from deploy.generate import promql
from deploy.generate.thresholds import PROFILE_OF_OP, scalar, series

WINDOW = "5m"
# Old logs stay in a rate for the length of its window, and so does this.
_HELD_OFF = f"max by (job, instance) (max_over_time(kvwatch_catching_up[{WINDOW}])) > 0"
NOT_HELD_OFF = f"unless on (job, instance) {_HELD_OFF}"
# A budget burns if it is spent this many times too fast over both windows. The short one lets the alert end soon.
BURN_RATES = {14.4: ("5m", "1h"), 6: ("30m", "6h")}

_JUDGED_OPS = f'op=~"{"|".join(PROFILE_OF_OP)}"'
_BATCH_OPS = f'op=~"{"|".join(op for op, profile in PROFILE_OF_OP.items() if not profile.startswith("single"))}"'
_ERRORS = 'kvwatch_requests_total{outcome="error"}'
OP = "job, instance, side, op"
_REQUESTS, _ERROR_RATIO = "kvwatch:requests:increase5m", "kvwatch:errors:ratio5m"
_ENOUGH_REQUESTS = (
    f"{_REQUESTS} >= {scalar('min_requests')}\n  or {_REQUESTS}{{{_BATCH_OPS}}} >= {scalar('min_batch_requests')}"
)
_JUDGED = f"(\n  {_ENOUGH_REQUESTS}\n)\n{NOT_HELD_OFF}"


def increase(selector: str, labels: str = "") -> str:
    return f"sum by ({', '.join(['job', 'instance', *labels.split()])}) (increase({selector}[{WINDOW}]))"


def _p99(histogram: str, label: str = "") -> str:
    return f"histogram_quantile(0.99, {increase(f'{histogram}_bucket{{{_JUDGED_OPS}}}', f'side op {label} le')})"


def _over_limit(p99: str, limit: str) -> str:
    return f"{p99} > {limit}\nand on ({OP}) {_JUDGED}\nor 0 * ({p99} <= {limit})"


def _recently(counter: str) -> str:
    return f"sum by ({OP}) (increase({counter}[3m])) > 0"


def _limit_by(label: str, name: str) -> str:
    thresholds = f'kvwatch:threshold{{name=~"{name}", op!=""}}'
    return f'on (op, {label}) group_left () label_replace({thresholds}, "{label}", "$1", "name", "{name}")'


# One burst of errors stays in the window for as long as the alert waits. It is over if only successes followed.
_RECOVERED = f"({_recently('kvwatch_requests_total')} unless {_recently(_ERRORS)})"
_TOO_MANY_FAIL = f"{_ERROR_RATIO} > {scalar('error_ratio')}"

_NODES = {
    "kvwatch:worker_name": promql.worker_names(),
    "kvwatch:held_off": _HELD_OFF,
    _REQUESTS: increase("kvwatch_requests_total", "side op"),
    "kvwatch:judged": _JUDGED,
    "kvwatch:request_duration_seconds:p99_5m": _p99("kvwatch_request_duration_seconds"),
    "kvwatch:hop_duration_seconds:p99_5m": _p99("kvwatch_hop_duration_seconds", "hop"),
    "kvwatch:phase_duration_seconds:p99_5m": _p99("kvwatch_phase_duration_seconds", "phase"),
    _ERROR_RATIO: f"{increase(_ERRORS, 'side op')}\n/ {increase('kvwatch_requests_total', 'side op')}",
    "kvwatch:hidden_trouble:ratio5m": (
        increase(f'kvwatch_request_tags_total{{tag=~"{"|".join(promql.HIDDEN_TROUBLE)}"}}', "side op tag")
        + "\n/ ignoring (tag) group_left () kvwatch:requests:increase5m"
    ),
    "kvwatch:busiest_node_requests:increase5m": (
        f"max by (job) (\n  {increase('kvwatch_requests_total', 'side')}\n  {NOT_HELD_OFF}\n)"
    ),
    "kvwatch:served_duration_seconds:p99_5m": promql.served_p99(
        increase("kvwatch_served_duration_seconds_bucket", "work le"),
        increase("kvwatch_served_duration_seconds_count", "work"),
        "kvwatch:busiest_node_requests:increase5m",
    ),
    "kvwatch:request_duration_seconds:over_limit": _over_limit(
        "kvwatch:request_duration_seconds:p99_5m", f"on (op) group_left () {series('request')}"
    ),
    "kvwatch:hop_duration_seconds:over_limit": _over_limit(
        "kvwatch:hop_duration_seconds:p99_5m", _limit_by("hop", "(.+)_hop")
    ),
    "kvwatch:phase_duration_seconds:over_limit": _over_limit(
        "kvwatch:phase_duration_seconds:p99_5m", _limit_by("phase", "(.+)")
    ),
    # Failures slow their callers down, so the worst faults have the fewest requests. Enough failures will do.
    "kvwatch:errors:over_limit": (
        f"{_TOO_MANY_FAIL}\n"
        f"and (\n  {_ENOUGH_REQUESTS}\n  or {_ERROR_RATIO} * {_REQUESTS} >= {scalar('min_events')}\n)\n"
        f"{NOT_HELD_OFF}\nunless {_RECOVERED}\nor 0 * ({_REQUESTS} > 0 unless {_TOO_MANY_FAIL} or {_RECOVERED})"
    ),
    "kvwatch:incidents_open": promql.open_incidents(f"kvwatch_incidents_open > 0 {NOT_HELD_OFF}"),
}


_MISSED = "kvwatch:slo_bad:increase5m / kvwatch:slo_requests:increase5m"


def _objective_requests(selector: str) -> str:
    by_node = increase(f"kvwatch_slo_requests_total{selector}", "side op slo")
    return f"sum by (job, side, op, slo) ({by_node} {NOT_HELD_OFF})"


def _burns(rate: float, window: str) -> str:
    """A loose objective, such as a P50, could not be missed 14 times too often. So at most 90 % must miss."""
    bad, whole = (f"sum_over_time(kvwatch:slo_{name}:increase5m[{window}])" for name in ("bad", "requests"))
    missed = _MISSED if window == WINDOW else f"{bad} / {whole}"
    return f"{missed} > on (job, slo) group_left () clamp_max({rate} * kvwatch:slo_budget, 0.9)"


_BURNS = "\n  or ".join(
    f"({_burns(rate, short)}\n    and {_burns(rate, long)})" for rate, (short, long) in BURN_RATES.items()
)
_BUDGETS = {
    "kvwatch:slo_budget": "max by (job, slo) (kvwatch_slo_budget_ratio)",
    "kvwatch:slo_requests:increase5m": _objective_requests(""),
    "kvwatch:slo_bad:increase5m": _objective_requests('{result="bad"}'),
    "kvwatch:slo_missed:over_limit": (
        f"(\n  {_BURNS}\n)\nand kvwatch:slo_bad:increase5m >= {scalar('min_events')}\n"
        f"or 0 * (kvwatch:slo_requests:increase5m >= {scalar('min_events')})"
    ),
}
RATES = _NODES | _BUDGETS

_AT_FAULT, _GONE = (f'kvwatch_verdict_lasted_seconds{{kind{match}"gone"}}' for match in ("!=", "="))
# The verdicts that explain what is in the window of the rates. A worker can be gone for a day, and the cluster stops
# calling it, so that explains only the first ten minutes.
VERDICTS = {
    "kvwatch:recent_verdict:lasted_seconds": (
        f"max by (job, kind) (\n  max_over_time({_AT_FAULT}[{WINDOW}])\n  or max_over_time({_GONE}[{WINDOW}])\n"
        f"  unless on (job, party) max_over_time({_GONE}[30m] offset 10m)\n)"
    )
}
