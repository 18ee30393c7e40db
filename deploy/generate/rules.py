"""The Prometheus rule file: the thresholds, the rates with their alerts, and the verdicts with theirs."""

from typing import Any

import yaml

from deploy.generate import alerts, records, thresholds, verdicts
from deploy.generate.runbooks import runbook_url

_DEFAULT = "kvwatch:threshold:default"
_LATENCY = "kvwatch:threshold:latency"

# An override for one op wins over an override for all ops, which wins over the default.
_THRESHOLD = f"""\
max by (name, op) (kvwatch:threshold:override{{op!=""}})
or (0 * {_DEFAULT} + on (name) group_left () max by (name) (kvwatch:threshold:override{{op=""}}))
or max by (name, op) ({_DEFAULT})"""
_FACTOR = f'max(kvwatch:threshold:override{{name="latency_factor", op=""}}) or max({_DEFAULT}{{name="latency_factor"}})'


def _constant(record: str, threshold: thresholds.Threshold, factor: str = "") -> dict[str, Any]:
    labels = {"name": threshold.name} | ({"profile": threshold.profile} if threshold.profile else {})
    return {"record": record, "expr": f"vector({threshold.value:g}){factor}", "labels": labels}


def _thresholds() -> list[dict[str, Any]]:
    factor = " * scalar(kvwatch:threshold:factor)"
    rules = [_constant(_DEFAULT, each) for each in thresholds.OTHERS]
    rules.append({"record": "kvwatch:threshold:factor", "expr": _FACTOR})
    rules += [_constant(_DEFAULT, each, factor) for each in thresholds.SERVED_LATENCIES]
    rules += [_constant(_LATENCY, each) for each in thresholds.OP_LATENCIES]
    for op, profile in thresholds.PROFILE_OF_OP.items():
        expression = f'max by (name) ({_LATENCY}{{profile="{profile}"}}){factor}'
        rules.append({"record": _DEFAULT, "expr": expression, "labels": {"op": op}})
    return [*rules, {"record": "kvwatch:threshold", "expr": _THRESHOLD}]


def _alert(alert: alerts.Alert) -> dict[str, Any]:
    annotations = {"summary": alert.summary.en, "summary_zh": alert.summary.zh}
    return {
        "alert": alert.name,
        "expr": alert.expression,
        "for": alert.lasts,
        "labels": {"severity": alert.severity, "about": alert.about, **alert.labels},
        "annotations": annotations
        | alert.links
        | {"runbook_url": runbook_url(alert.name, alert.section or alert.name)},
    }


def _group(name: str, interval_s: int, recorded: dict[str, str], alerting: list[alerts.Alert]) -> dict[str, Any]:
    """Alerts share a group with the records that they read, so they never see some new values and some old."""
    rules = [{"record": record, "expr": expression} for record, expression in recorded.items()]
    return {"name": name, "interval": f"{interval_s}s", "rules": rules + [_alert(alert) for alert in alerting]}


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml() -> str:
    groups = [
        {"name": "kvwatch-thresholds", "interval": "15s", "rules": _thresholds()},
        _group("kvwatch", 30, records.RECORDS, alerts.FROM_RATES),
        # A group of its own, so that the histograms of a large cluster cannot delay a verdict.
        _group("kvwatch-verdicts", verdicts.INTERVAL_S, verdicts.RECORDS, alerts.VERDICTS),
    ]
    return yaml.dump({"groups": groups}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
