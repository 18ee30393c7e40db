"""The Prometheus rule file: thresholds, then what is recorded, then the alerts."""

from typing import Any

import yaml

from deploy.generate import promql, thresholds
from deploy.generate.alerts import ALERTS, WINDOW, Alert
from deploy.generate.thresholds import scalar

RUNBOOKS = "docs/runbooks.md"
_MAIN_OPS = f'op=~"{"|".join(thresholds.KIND_OF_OP)}"'

# An override for one op wins over an override for all ops, which wins over the default.
_THRESHOLD = """\
max by (name, op) (kvwatch:threshold:override{op!=""})
or (0 * kvwatch:threshold:default + on (name) group_left () max by (name) (kvwatch:threshold:override{op=""}))
or max by (name, op) (kvwatch:threshold:default)"""


def _increase(selector: str, labels: str = "") -> str:
    return f"sum by ({', '.join(['job', 'instance', *labels.split()])}) (increase({selector}[{WINDOW}]))"


def _p99(histogram: str, label: str = "") -> str:
    return f"histogram_quantile(0.99, {_increase(f'{histogram}_bucket{{{_MAIN_OPS}}}', f'side op {label} le')})"


_SERVED_P99 = promql.served_p99(
    _increase("kvwatch_served_duration_seconds_bucket", "work le"),
    _increase("kvwatch_served_duration_seconds_count", "work"),
    "kvwatch:busiest_node_requests:increase5m",
)
_OWN_ADDRESS = 'label_replace(kvwatch_worker_info, "peer", "$1", "address", "(.+)")'
_WITNESS = f"""\
(kvwatch:remote_slow_seconds:increase5m >= {scalar("witness_seconds")})
> on (job, instance) group_left ()
  ({scalar("witness_share")} * sum by (job, instance) (kvwatch:remote_slow_seconds:increase5m))
> on (job, instance) group_left ()
  ({scalar("witness_cost_ratio")} * {_increase("kvwatch_request_duration_seconds_sum")})
and on (job, instance) kvwatch:judged"""

RECORDS = {
    # Old logs stay in a rate for the length of its window, and so does this.
    "kvwatch:held_off": f"max by (job, instance) (max_over_time(kvwatch_catching_up[{WINDOW}])) > 0",
    "kvwatch:requests:increase5m": _increase("kvwatch_requests_total", "side op"),
    "kvwatch:judged": (
        f"kvwatch:requests:increase5m >= {scalar('min_requests')}\nunless on (job, instance) kvwatch:held_off"
    ),
    "kvwatch:request_duration_seconds:p99_5m": _p99("kvwatch_request_duration_seconds"),
    "kvwatch:hop_duration_seconds:p99_5m": _p99("kvwatch_hop_duration_seconds", "hop"),
    "kvwatch:phase_duration_seconds:p99_5m": _p99("kvwatch_phase_duration_seconds", "phase"),
    # Status 2004 is a set-if-absent that found the key: an answer, not a fault.
    "kvwatch:errors:ratio5m": (
        _increase('kvwatch_requests_total{outcome="error", status!="2004"}', "side op")
        + "\n/ kvwatch:requests:increase5m"
    ),
    "kvwatch:hidden_trouble:ratio5m": (
        _increase(f'kvwatch_request_tags_total{{tag=~"{"|".join(promql.HIDDEN_TROUBLE)}"}}', "side op tag")
        + "\n/ ignoring (tag) group_left () kvwatch:requests:increase5m"
    ),
    "kvwatch:busiest_node_requests:increase5m": (
        "max by (job) (sum by (job, instance, side) (\n"
        "  kvwatch:requests:increase5m unless on (job, instance) kvwatch:held_off\n))"
    ),
    "kvwatch:served_duration_seconds:p99_5m": _SERVED_P99,
    # A peer's time has no side, so the wholes that it is a share of have none either.
    "kvwatch:slow_seconds:increase5m": (
        _increase("kvwatch_slow_seconds_total") + "\nunless on (job, instance) kvwatch:held_off"
    ),
    "kvwatch:peer_slow_seconds:increase5m": (
        _increase("kvwatch_peer_slow_seconds_total", "peer") + "\nunless on (job, instance) kvwatch:held_off"
    ),
    # A link's time goes to both of its ends, so a node always suspects itself. It is no witness in its own case.
    "kvwatch:remote_slow_seconds:increase5m": (
        f"kvwatch:peer_slow_seconds:increase5m\nunless on (job, instance, peer) {_OWN_ADDRESS}"
    ),
    "kvwatch:peer_witnesses:count": f"count by (job, peer) (\n{_WITNESS}\n)",
    "kvwatch:peer_slow_seconds:share5m": (
        "sum by (job, peer) (kvwatch:peer_slow_seconds:increase5m)\n"
        "/ on (job) group_left () sum by (job) (kvwatch:slow_seconds:increase5m)"
    ),
    "kvwatch:incidents_open": promql.open_incidents(
        "kvwatch_incidents_open > 0 unless on (job, instance) kvwatch:held_off"
    ),
}


def _default(threshold: thresholds.Threshold) -> dict[str, Any]:
    labels = {"name": threshold.name} | ({"op": threshold.op} if threshold.op else {})
    return {"record": "kvwatch:threshold:default", "expr": f"vector({threshold.value:g})", "labels": labels}


def _alert(alert: Alert) -> dict[str, Any]:
    annotations = {"summary": alert.summary.en, "summary_zh": alert.summary.zh}
    return {
        "alert": alert.name,
        "expr": alert.expression,
        "for": alert.lasts,
        "labels": {"severity": alert.severity, "about": alert.about, **alert.labels},
        "annotations": annotations | {"runbook_url": f"{RUNBOOKS}#{alert.section or alert.name.lower()}"},
    }


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml() -> str:
    defaults = [_default(threshold) for threshold in thresholds.LATENCIES + thresholds.OTHERS]
    records = [{"record": name, "expr": expression} for name, expression in RECORDS.items()]
    groups = [
        {"name": "kvwatch-thresholds", "rules": [*defaults, {"record": "kvwatch:threshold", "expr": _THRESHOLD}]},
        # One group, so that an alert never sees a newer P99 than hold-off.
        {"name": "kvwatch", "interval": "30s", "rules": records + [_alert(alert) for alert in ALERTS]},
    ]
    return yaml.dump({"groups": groups}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
