"""The recording rules over five-minute rates: each node's latencies and errors, and the budgets of objectives."""

from deploy.generate import promql
from deploy.generate.thresholds import PROFILE_OF_OP, scalar, series

WINDOW = "5m"
NOT_HELD_OFF = "unless on (job, instance) kvwatch:held_off"
# A budget burns if it is spent this many times too fast over both windows. The short one lets the alert end soon.
BURN_RATES = {14.4: ("5m", "1h"), 6: ("30m", "6h")}

_JUDGED_OPS = f'op=~"{"|".join(PROFILE_OF_OP)}"'
_BATCH_OPS = f'op=~"{"|".join(op for op, profile in PROFILE_OF_OP.items() if not profile.startswith("single"))}"'
# Status 2004 is a set-if-absent that found the key: an answer, not a fault.
_ERRORS = 'kvwatch_requests_total{outcome="error", status!="2004"}'
_OP = "job, instance, side, op"


def increase(selector: str, labels: str = "") -> str:
    return f"sum by ({', '.join(['job', 'instance', *labels.split()])}) (increase({selector}[{WINDOW}]))"


def _p99(histogram: str, label: str = "") -> str:
    return f"histogram_quantile(0.99, {increase(f'{histogram}_bucket{{{_JUDGED_OPS}}}', f'side op {label} le')})"


def _over_limit(record: str, alert: str, value: str, limit: str, label: str = "", also: str = "") -> dict[str, str]:
    """The series of `value` that are over the limit. If the traffic then dries up, a firing alert stays as it was."""
    labels = f"{_OP}, {label}".removesuffix(", ")
    firing = f'ALERTS{{alertname="{alert}", alertstate="firing"}}'
    return {
        record: f"{value} > {limit}\nand on ({_OP}) kvwatch:judged\n{also}"
        f"or ({record} and on ({labels}) {firing} and on ({_OP}) kvwatch:traffic_dried_up\n"
        f"  unless {value} <= {limit})"
    }


def _recently(counter: str) -> str:
    return f"sum by ({_OP}) (increase({counter}[3m])) > 0"


def _limit_by(label: str, name: str) -> str:
    thresholds = f'kvwatch:threshold{{name=~"{name}", op!=""}}'
    return f'on (op, {label}) group_left () label_replace({thresholds}, "{label}", "$1", "name", "{name}")'


_NODES = {
    # Old logs stay in a rate for the length of its window, and so does this.
    "kvwatch:held_off": f"max by (job, instance) (max_over_time(kvwatch_catching_up[{WINDOW}])) > 0",
    "kvwatch:requests:increase5m": increase("kvwatch_requests_total", "side op"),
    "kvwatch:judged": (
        f"(\n  kvwatch:requests:increase5m >= {scalar('min_requests')}\n"
        f"  or kvwatch:requests:increase5m{{{_BATCH_OPS}}} >= {scalar('min_batch_requests')}\n)\n{NOT_HELD_OFF}"
    ),
    "kvwatch:traffic_dried_up": "last_over_time(kvwatch:judged[1h]) unless kvwatch:judged",
    "kvwatch:request_duration_seconds:p99_5m": _p99("kvwatch_request_duration_seconds"),
    "kvwatch:hop_duration_seconds:p99_5m": _p99("kvwatch_hop_duration_seconds", "hop"),
    "kvwatch:phase_duration_seconds:p99_5m": _p99("kvwatch_phase_duration_seconds", "phase"),
    "kvwatch:errors:ratio5m": f"{increase(_ERRORS, 'side op')}\n/ kvwatch:requests:increase5m",
    "kvwatch:hidden_trouble:ratio5m": (
        increase(f'kvwatch_request_tags_total{{tag=~"{"|".join(promql.HIDDEN_TROUBLE)}"}}', "side op tag")
        + "\n/ ignoring (tag) group_left () kvwatch:requests:increase5m"
    ),
    "kvwatch:busiest_node_requests:increase5m": (
        f"max by (job) (sum by (job, instance, side) (\n  kvwatch:requests:increase5m {NOT_HELD_OFF}\n))"
    ),
    "kvwatch:served_duration_seconds:p99_5m": promql.served_p99(
        increase("kvwatch_served_duration_seconds_bucket", "work le"),
        increase("kvwatch_served_duration_seconds_count", "work"),
        "kvwatch:busiest_node_requests:increase5m",
    ),
    **_over_limit(
        "kvwatch:requests_slow",
        "KvwatchRequestsSlow",
        "kvwatch:request_duration_seconds:p99_5m",
        f"on (op) group_left () {series('request')}",
    ),
    **_over_limit(
        "kvwatch:hop_slow", "KvwatchHopSlow", "kvwatch:hop_duration_seconds:p99_5m", _limit_by("hop", "(.+)_hop"), "hop"
    ),
    **_over_limit(
        "kvwatch:phase_slow",
        "KvwatchPhaseSlow",
        "kvwatch:phase_duration_seconds:p99_5m",
        _limit_by("phase", "(.+)"),
        "phase",
    ),
    # One burst of errors stays in the window for as long as the alert waits. It is over if only successes followed.
    **_over_limit(
        "kvwatch:requests_failing",
        "KvwatchRequestsFailing",
        "kvwatch:errors:ratio5m",
        scalar("error_ratio"),
        also=f"unless ({_recently('kvwatch_requests_total')} unless {_recently(_ERRORS)})\n",
    ),
    "kvwatch:incidents_open": promql.open_incidents(f"kvwatch_incidents_open > 0 {NOT_HELD_OFF}"),
}


def _objective_requests(selector: str) -> str:
    by_node = increase(f"kvwatch_slo_requests_total{selector}", "side op slo")
    return f"sum by (job, side, op, slo) ({by_node} {NOT_HELD_OFF})"


def _burns(rate: float, window: str) -> str:
    """A loose objective, such as a P50, could not be missed 14 times too often. So at most 90 % must miss."""
    bad, whole = (f"sum_over_time(kvwatch:slo_{name}:increase5m[{window}])" for name in ("bad", "requests"))
    missed = "kvwatch:slo_missed:ratio5m" if window == WINDOW else f"{bad} / {whole}"
    return f"{missed} > on (job, slo) group_left () clamp_max({rate} * kvwatch:slo_budget, 0.9)"


_BURNS = "\n  or ".join(
    f"({_burns(rate, short)}\n    and {_burns(rate, long)})" for rate, (short, long) in BURN_RATES.items()
)
_BUDGETS = {
    "kvwatch:slo_budget": "max by (job, slo) (kvwatch_slo_budget_ratio)",
    "kvwatch:slo_requests:increase5m": _objective_requests(""),
    "kvwatch:slo_bad:increase5m": _objective_requests('{result="bad"}'),
    "kvwatch:slo_missed:ratio5m": "kvwatch:slo_bad:increase5m / kvwatch:slo_requests:increase5m",
    # The value is the share of requests that miss. With hardly any traffic, a budget that was burning still is.
    "kvwatch:budget_burning": (
        f"(\n  {_BURNS}\n)\nand kvwatch:slo_bad:increase5m >= {scalar('min_events')}\n"
        f"or kvwatch:budget_burning\n  and kvwatch:slo_requests:increase5m < {scalar('min_events')}\n"
        f"  and max_over_time(kvwatch:slo_bad:increase5m[1h]) >= {scalar('min_events')}"
    ),
}

_OWN_ADDRESS = promql.copy_label("kvwatch_worker_info", "address", "peer")
_WITNESS = f"""\
(kvwatch:remote_slow_seconds:increase5m >= {scalar("witness_seconds")})
> on (job, instance) group_left ()
  ({scalar("witness_share")} * sum by (job, instance) (kvwatch:remote_slow_seconds:increase5m))
> on (job, instance) group_left ()
  ({scalar("witness_cost_ratio")} * {increase("kvwatch_request_duration_seconds_sum")})
and on (job, instance) kvwatch:judged"""
# Slow time by suspect. Unlike the verdicts, these need no testimony.
_PEERS = {
    "kvwatch:slow_seconds:increase5m": f"{increase('kvwatch_slow_seconds_total')}\n{NOT_HELD_OFF}",
    "kvwatch:peer_slow_seconds:increase5m": f"{increase('kvwatch_peer_slow_seconds_total', 'peer')}\n{NOT_HELD_OFF}",
    # A link's time goes to both of its ends, so a node always suspects itself. It is no witness in its own case.
    "kvwatch:remote_slow_seconds:increase5m": (
        f"kvwatch:peer_slow_seconds:increase5m\nunless on (job, instance, peer) {_OWN_ADDRESS}"
    ),
    "kvwatch:peer_witnesses:count": f"count by (job, peer) (\n{_WITNESS}\n)",
    "kvwatch:peer_slow_seconds:share5m": (
        "sum by (job, peer) (kvwatch:peer_slow_seconds:increase5m)\n"
        "/ on (job) group_left () sum by (job) (kvwatch:slow_seconds:increase5m)"
    ),
}

RECORDS = _NODES | _BUDGETS | _PEERS
