"""The generated blocks of the manual. A page marks each with `<!-- generated: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from deploy.generate import thresholds
from deploy.generate.alerts import ALERTS
from kvwatch.base.text import topic
from kvwatch.cli.config import option_key
from kvwatch.cli.main import build_command
from kvwatch.cluster import catalogue as cluster
from kvwatch.diagnose import limits, phases
from kvwatch.logs.statuses import STATUSES
from kvwatch.metrics import catalogue
from kvwatch.stats.tally import MAX_OPS, MAX_STATUSES

PAGES = ("docs/metrics.md", "docs/options.md", "docs/phase-reference.md", "docs/runbooks.md")
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(header: str, rows: Iterable[Iterable[str]]) -> str:
    names = header.split(", ")
    cells = [names, ["---"] * len(names), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in cells)


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _list(items: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- {term}: {meaning}" for term, meaning in items)


def _series(metric: catalogue.Metric) -> str:
    labels = f"{{{','.join(metric.labels)}}}" if metric.labels else ""
    return f"`{metric.name}{labels}`"


def _metrics(metrics: list[catalogue.Metric]) -> str:
    parts = []
    for kind in dict.fromkeys(each.kind for each in metrics):
        items = [(_series(each), each.help) for each in metrics if each.kind == kind]
        parts += [f"**{kind.capitalize()}s**", _list(items)]
    return "\n\n".join(parts)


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
        "hop": phases.HOPS,
        "work": phases.SERVED_WORK,
        "log": catalogue.LOG_KINDS,
        "output": catalogue.OUTPUTS,
    }
    parts = [_list((f"`{label}`", _code(values)) for label, values in listed.items())]
    for title, values in meanings.items():
        parts += [f"### {title}", _list((f"`{name}`", text) for name, text in values.items())]
    return "\n\n".join(parts)


def _bounds() -> str:
    return (
        f"Bucket bounds, in milliseconds: {', '.join(f'{bound:g}' for bound in catalogue.BUCKETS_MS)}.\n\n"
        f"A daemon exports at most {MAX_OPS} ops, {MAX_STATUSES} statuses, "
        f"{catalogue.MAX_PEERS} peers, {catalogue.MAX_STREAMS} streams and {catalogue.MAX_PODS} pods. "
        f"Counts past a cap go to the label value `{catalogue.OVERFLOW}`. "
        f"A peer's series ends {catalogue.PEER_EXPIRY_S // 60} minutes after it last grew."
    )


def _written(parameter: Any) -> str:
    value = parameter.metavar or "|".join(getattr(parameter.type, "choices", ()))
    if parameter.param_type_name == "argument":
        return f"`{value}` (key `{option_key(parameter)}`)"
    flags = ", ".join(parameter.opts + parameter.secondary_opts)
    return f"`{flags}`" if parameter.is_flag else f"`{flags} {value}`"


def _meaning(parameter: Any) -> str:
    default = parameter.to_info_dict()["default"]
    if default is None or default is False:
        return str(parameter.help)
    return f"{parameter.help} Default: {'on' if default is True else f'`{default}`'}."


def _commands(names: Sequence[str]) -> str:
    others = [name for name in build_command().commands if name not in names]
    if not others:
        return "all commands"
    return f"all commands but {_code(others)}" if len(others) < len(names) / 2 else _code(names)


def _option(by_command: dict[str, Any]) -> str:
    """One entry for an option. Commands that give it a meaning of their own are listed below it."""
    commands_of: dict[str, list[str]] = {}
    for command, parameter in by_command.items():
        commands_of.setdefault(_meaning(parameter), []).append(command)
    written = _written(next(iter(by_command.values())))
    commonest = max(commands_of, key=lambda text: len(commands_of[text]))
    if len(commands_of) == 1 or len(commands_of[commonest]) > 2:
        del commands_of[commonest]
        written += f": {commonest}"
    return "\n".join([f"- {written}", *(f"  - For {_code(names)}: {text}" for text, names in commands_of.items())])


def _options() -> str:
    """Each option once, under a heading that names the commands that take it."""
    options: dict[str, dict[str, Any]] = {}
    for name, command in build_command().commands.items():
        for parameter in command.params:
            options.setdefault(option_key(parameter), {})[name] = parameter
    groups: dict[tuple[str, ...], list[str]] = {}
    for by_command in options.values():
        groups.setdefault(tuple(by_command), []).append(_option(by_command))
    widest_first = sorted(groups, key=len, reverse=True)
    return "\n\n".join("\n".join([f"### For {_commands(names)}\n", *groups[names]]) for names in widest_first)


def _alerts() -> str:
    groups: dict[tuple[str, str, str], list[str]] = {}
    for name, alert in {alert.name: alert for alert in ALERTS}.items():
        severities = ", then ".join(sorted({each.severity for each in ALERTS if each.name == name}, reverse=True))
        groups.setdefault((alert.about, severities, alert.lasts), []).append(f"[{name}](#{name.lower()})")
    return _table("About, Severity, After, Alerts", [(*group, ", ".join(links)) for group, links in groups.items()])


def _latencies() -> str:
    profiles = list(dict.fromkeys(thresholds.PROFILE_OF_OP.values()))
    limits_ms = {(each.name, each.profile): f"{each.value * 1000:g}" for each in thresholds.OP_LATENCIES}
    names = ["request", *(f"{hop}_hop" for hop in phases.HOPS), *(phase.name for phase in thresholds.JUDGED_PHASES)]
    rows = [[f"`{name}`", *(limits_ms.get((name, profile), "") for profile in profiles)] for name in names]
    return _table(", ".join(["Name", *profiles]), rows)


def _thresholds() -> str:
    served = ", ".join(f"`{each.name}` ({each.value:g})" for each in thresholds.SERVED_LATENCIES)
    others = [(f"`{each.name}` ({each.value:g})", each.meaning) for each in thresholds.OTHERS]
    return _list([(served, "P99 of that work for other nodes, in seconds"), *others])


def _phases() -> str:
    return "\n\n".join(
        f"### {phase.name}\n\nTime spent: {phase.meaning.en}. Look at: {phase.check.en}."
        for phase in thresholds.JUDGED_PHASES
    )


def _limits(found: phases.Limits | None) -> str:
    return f"{found.normal_ms:g}/{found.attention_ms:g}" if found else ""


def _phase_table() -> str:
    rows = [
        (
            f"`{phase.name}`°" if phase.remainder else f"`{phase.name}`",
            phase.meaning.en,
            _limits(phase.read if phases.READ in phase.kinds else None),
            _limits(phase.write if phases.WRITE in phase.kinds else None),
            phase.lines,
        )
        for phase in phases.PHASES
    ]
    return _table("Phase, Time spent, Read, Write, Log lines", rows)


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
    "op_limits": _op_limits,
    "tags": lambda: _list((f"`{name}`", text.en) for name, text in topic("tag").items()),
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
