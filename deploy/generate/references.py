"""The generated blocks of the manual. A page marks each with `<!-- generated: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable
from typing import Any

from deploy.generate import thresholds
from deploy.generate.alerts import ALERTS
from kvwatch.base.text import topic
from kvwatch.cli.config import option_key
from kvwatch.cli.main import build_command
from kvwatch.cluster import catalogue as cluster
from kvwatch.diagnose import limits, phases, tags
from kvwatch.logs.statuses import STATUSES
from kvwatch.metrics import catalogue

PAGES = ("docs/metrics.md", "docs/options.md", "docs/phase-reference.md", "docs/runbooks.md")
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(header: str, rows: Iterable[Iterable[str]]) -> str:
    names = header.split(", ")
    cells = [names, ["---"] * len(names), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in cells)


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _metrics(metrics: list[catalogue.Metric]) -> str:
    rows = [(f"`{each.name}`", each.kind, _code(each.labels), each.help) for each in metrics]
    return _table("Metric, Type, Labels, Meaning", rows)


def _label_values() -> str:
    meanings = {
        f"`reason` of `{catalogue.DROPPED.name}`": catalogue.DROP_REASONS,
        f"`reason` of `{catalogue.TRACES_CLOSED.name}`": catalogue.CLOSE_REASONS,
        f"`reason` of `{catalogue.NOT_UNDERSTOOD.name}`": catalogue.NOT_UNDERSTOOD_REASONS,
        f"`reason` of `{cluster.DROPPED.name}`": cluster.DROP_REASONS,
        f"`reason` of `{cluster.SKIPPED.name}`": cluster.SKIP_REASONS,
        f"`reason` of `{cluster.TRACES_CLOSED.name}`": cluster.CLOSE_REASONS,
    }
    listed = {
        "phase": phases.PHASE_BY_NAME,
        "tag": tags.TAGS,
        "hop": phases.HOPS,
        "work": phases.SERVED_WORK,
        "log": catalogue.LOG_KINDS,
        "output": catalogue.OUTPUTS,
    }
    parts = [_table("Label, Values", [(f"`{label}`", _code(values)) for label, values in listed.items()])]
    for title, values in meanings.items():
        parts += [f"### {title}", _table("Value, Meaning", [(f"`{name}`", text) for name, text in values.items()])]
    return "\n\n".join(parts)


def _bounds() -> str:
    return (
        f"Bucket bounds, in milliseconds: {', '.join(f'{bound:g}' for bound in catalogue.BUCKETS_MS)}.\n\n"
        f"A daemon exports at most {catalogue.MAX_OPS} ops, {catalogue.MAX_STATUSES} statuses, "
        f"{catalogue.MAX_PEERS} peers, {catalogue.MAX_STREAMS} streams and {catalogue.MAX_PODS} pods. "
        f"Counts past a cap go to the label value `{catalogue.OVERFLOW}`. "
        f"A peer's series ends {catalogue.PEER_EXPIRY_S // 60} minutes after it last grew."
    )


def _option(parameter: Any) -> tuple[str, str, str, str]:
    value = parameter.metavar or "|".join(getattr(parameter.type, "choices", ()))
    if parameter.param_type_name == "argument":
        written = value
    else:
        written = ", ".join(parameter.opts + parameter.secondary_opts) + ("" if parameter.is_flag else f" {value}")
    default = parameter.to_info_dict()["default"]
    shown = "on" if default is True else "" if default is None or default is False else f"`{default}`"
    return f"`{written}`", f"`{option_key(parameter)}`", shown, parameter.help or ""


def _options() -> str:
    parts = []
    for name, command in build_command().commands.items():
        rows = [_option(parameter) for parameter in command.params]
        purpose = " ".join(command.help.split("\n\n")[0].split())
        parts += [f"## kvwatch {name}", purpose, _table("Option, Key, Default, Meaning", rows)]
    return "\n\n".join(parts)


def _alerts() -> str:
    rows = []
    for name, alert in {alert.name: alert for alert in ALERTS}.items():
        severities = sorted({each.severity for each in ALERTS if each.name == name}, reverse=True)
        rows.append((f"[{name}](#{name.lower()})", alert.about, ", then ".join(severities), alert.lasts))
    return _table("Alert, About, Severity, After", rows)


def _latencies() -> str:
    profiles = list(dict.fromkeys(thresholds.PROFILE_OF_OP.values()))
    limits_ms = {(each.name, each.profile): f"{each.value * 1000:g}" for each in thresholds.OP_LATENCIES}
    names = ["request", *(f"{hop}_hop" for hop in phases.HOPS), *(phase.name for phase in thresholds.JUDGED_PHASES)]
    rows = [[f"`{name}`", *(limits_ms.get((name, profile), "") for profile in profiles)] for name in names]
    return _table(", ".join(["Name", *profiles]), rows)


def _thresholds() -> str:
    meaning = "P99 of that work for other nodes, in seconds"
    rows = [(f"`{each.name}`", f"{each.value:g}", meaning) for each in thresholds.SERVED_LATENCIES]
    rows += [(f"`{each.name}`", f"{each.value:g}", each.meaning) for each in thresholds.OTHERS]
    return _table("Name, Default, Meaning", rows)


def _phases() -> str:
    return "\n\n".join(
        f"### {phase.name}\n\nTime spent: {phase.meaning.en}. Look at: {phase.check.en}."
        for phase in thresholds.JUDGED_PHASES
    )


def _limits(found: phases.Limits | None) -> str:
    return f"{found.normal_ms:g} / {found.attention_ms:g}" if found else ""


def _phase_table() -> str:
    rows = [
        (
            f"`{phase.name}`" + "°" * phase.remainder,
            phase.meaning.en,
            _limits(phase.read if phases.READ in phase.kinds else None),
            _limits(phase.write if phases.WRITE in phase.kinds else None),
            phase.check.en,
        )
        for phase in phases.PHASES
    ]
    return _table("Phase, Time spent, Read, Write, Look at", rows)


def _op_limits() -> str:
    figures = ("mean", "p99", "p99.99")
    rows = [
        (
            f"{profile.size} {profile.kind}",
            _code(dict.fromkeys(name for (_, name), each in limits.OPS.items() if each == profile)),
            f"{limits.DEFAULT_SLOW_US[profile.size] / 1000:g}",
            *(_limits(limits.request_limits(figure, *op)) for figure in figures),
            *(_limits(limits.hop_limits(hop, *op)) for hop in phases.HOPS),
        )
        for profile, op in {profile: op for op, profile in limits.OPS.items()}.items()
    ]
    return _table(
        "Kind of op, Ops, Slow from, Mean, P99, P99.99, " + ", ".join(f"{hop} hop" for hop in phases.HOPS), rows
    )


def _answers() -> str:
    rows = [
        (
            f"{status.code} `{status.name}`",
            _code(answer.ops),
            f"`{answer.outcome}`",
            answer.meaning + (f". It is an `error` if the reply says `{status.unless}`" if status.unless else ""),
        )
        for status in STATUSES
        for answer in status.answers
    ]
    return _table("Status, Ops, Outcome, Meaning", rows)


_BLOCKS = {
    "answers": _answers,
    "phase_table": _phase_table,
    "phase_lines": lambda: _table("Phase, Log lines", [(f"`{each.name}`", each.lines) for each in phases.PHASES]),
    "op_limits": _op_limits,
    "tags": lambda: _table("Tag, Meaning", [(f"`{name}`", text.en) for name, text in topic("tag").items()]),
    "metrics": lambda: _metrics(catalogue.CATALOGUE),
    "cluster_metrics": lambda: _metrics(cluster.CATALOGUE),
    "label_values": _label_values,
    "bounds": _bounds,
    "options": _options,
    "alerts": _alerts,
    "latencies": _latencies,
    "thresholds": _thresholds,
    "phases": _phases,
}


def fill(page: str) -> str:
    return _BLOCK.sub(lambda found: f"{found[1]}\n{_BLOCKS[found[2]]()}\n\n{found[3]}", page)
