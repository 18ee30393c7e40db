"""The Prometheus rule file.

vmalert shows a rule what another has recorded only half a minute later, and Mimir refuses a group of over 20 rules.
So no rule stands on a chain of more than two others, and none reads itself.
"""

from typing import Any

import yaml

from deploy.generate import alerts, records, thresholds
from deploy.generate.runbooks import runbook_url

_MAX_RULES_IN_GROUP = 20
_OVERRIDE = "kvwatch:threshold:override"
_FACTOR = f'scalar(max({_OVERRIDE}{{name="latency_factor", op=""}}) or vector(1))'


def _defaults(defaults: list[thresholds.Threshold]) -> str:
    constants = (f'label_replace(vector({each.value:g}), "name", "{each.name}", "", "")' for each in defaults)
    return "(\n  " + "\n  or ".join(constants) + "\n)"


def _overrides(defaults: list[thresholds.Threshold], op: str = "") -> str:
    return f'max by (name) ({_OVERRIDE}{{op="{op}", name=~"{"|".join(each.name for each in defaults)}"}})'


def _thresholds() -> list[dict[str, Any]]:
    """An override for one op wins over an override for all ops, which wins over the default."""
    served, others = thresholds.SERVED_LATENCIES, thresholds.OTHERS
    without_op = f"{_overrides(served + others)}\nor {_defaults(served)} * {_FACTOR}\nor {_defaults(others)}"
    rules: list[dict[str, Any]] = [{"record": "kvwatch:threshold", "expr": without_op}]
    for op, defaults in thresholds.BY_OP.items():
        expression = f"{_overrides(defaults, op)}\nor {_overrides(defaults)}\nor {_defaults(defaults)} * {_FACTOR}"
        rules.append({"record": "kvwatch:threshold", "expr": expression, "labels": {"op": op}})
    return rules


def threshold_names() -> str:
    """What may be overridden, for the Helm chart to check."""
    names = [each.name for each in thresholds.SERVED_LATENCIES + thresholds.OTHERS + thresholds.OP_LATENCIES]
    names += [f"{each.name} for {op}" for op, defaults in thresholds.BY_OP.items() for each in defaults]
    return yaml.safe_dump(dict.fromkeys(names, True))


def _alert(alert: alerts.Alert) -> dict[str, Any]:
    annotations = {"summary": alert.summary.en, "summary_zh": alert.summary.zh}
    return {
        "alert": alert.name,
        "expr": alert.expression,
        "for": alert.lasts,
        "labels": {"severity": alert.severity, "about": alert.about, **alert.labels},
        "annotations": annotations
        | alert.notes
        | {"runbook_url": runbook_url(alert.name, alert.section or alert.name)},
    }


def _rules(recorded: dict[str, str], alerting: list[alerts.Alert]) -> list[dict[str, Any]]:
    return [{"record": name, "expr": expression} for name, expression in recorded.items()] + [*map(_alert, alerting)]


def _groups(name: str, interval_s: int, rules: list[dict[str, Any]]) -> list[dict[str, Any]]:
    parts = [rules[at : at + _MAX_RULES_IN_GROUP] for at in range(0, len(rules), _MAX_RULES_IN_GROUP)]
    return [
        {"name": f"kvwatch-{name}" + f"-{number}" * (number > 1), "interval": f"{interval_s}s", "rules": part}
        for number, part in enumerate(parts, start=1)
    ]


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml() -> str:
    groups = [
        *_groups("thresholds", 15, _thresholds()),
        *_groups("rates", 30, _rules(records.RATES, [])),
        # A group of its own, so that the histograms of a large cluster cannot delay a verdict.
        *_groups("verdicts", 5, _rules(records.VERDICTS, alerts.VERDICTS)),
        *_groups("symptoms", 30, _rules({}, alerts.SYMPTOMS)),
        *_groups("health", 30, _rules({}, alerts.HEALTH)),
    ]
    return yaml.dump({"groups": groups}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
