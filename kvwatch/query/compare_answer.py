"""What a comparison comes to, in sentences: what got worse, by how much, in which phases and on which pods."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Final, NamedTuple

from kvwatch.base.text import Text
from kvwatch.report.formats import percent, span
from kvwatch.stats.comparison import PERCENTILES, OpComparison
from kvwatch.stats.estimates import BETTER, SAME, UNCLEAR, WORSE
from kvwatch.stats.runs import ERRORS, MISSES, MISSING_KEYS, SHARES, Pods

_MAX_OPS_NAMED: Final = 3
_MAX_PHASES_NAMED: Final = 5
_SMALL_PART: Final = 0.1
_LEAST_FOR_P99: Final = 200  # requests; with fewer, P99 is one or two of them
_LEAST_FOR_NODES: Final = 10  # requests; fewer can have the same entry worker by chance

_HEADLINES: Final = {
    WORSE: Text("Worse: {ops}.", "变差：{ops}。"),
    UNCLEAR: Text("Unclear: {ops} may be worse.", "无法确定：{ops} 可能变差。"),
    BETTER: Text("Better: {ops}. Nothing is clearly worse.", "变好：{ops}。没有明显变差的操作。"),
}
_SAME: Final = Text("Nothing got worse.", "没有变差。")
_NOT_CLEARLY: Final = Text("Nothing is clearly worse.", "没有明显变差的操作。")
_NO_DATA: Final = Text(
    "Unclear: no op has enough requests in both runs.", "无法确定：没有操作在两次运行中都有足够的请求。"
)
_MORE: Final = Text("{ops} and {count} more", "{ops}（另有 {count} 种）")
_DOUBTED: Final = Text("Unclear: {ops}. A longer run can settle it.", "无法确定：{ops}。延长运行时间可以确定。")
_GONE: Final = Text(
    "{op} has too few requests to compare: {after:,}, against {before:,} before.",
    "{op} 的请求太少，无法比较：之前 {before:,} 个，之后 {after:,} 个。",
)
_NEW: Final = Text(
    "{op} is new, and {failed:,} of its {after:,} requests failed.",
    "{op} 是新出现的操作，{after:,} 个请求中有 {failed:,} 个失败。",
)
_FIGURES: Final = {
    ERRORS: Text("the share of failed requests", "失败请求比例"),
    MISSES: Text("the share of misses", "未命中率"),
    MISSING_KEYS: Text("the share of missing keys", "缺失键比例"),
    "p99": Text("P99", "P99 "),
    "p90": Text("P90", "P90 "),
    "typical": Text("the typical time", "典型时延"),
    "p50": Text("P50", "P50 "),
    "mean": Text("the mean time", "平均时延"),
}
_ROSE: Final = Text(
    "{op}: {figure} rose{by} from {before} to {after}.{doubt}", "{op}：{figure}从 {before} 升到 {after}{by}。{doubt}"
)
_FELL: Final = Text(
    "{op}: {figure} fell{by} from {before} to {after}.{doubt}", "{op}：{figure}从 {before} 降到 {after}{by}。{doubt}"
)
_BY: Final = Text(" by {time},", "，相差 {time}")
_NOISE: Final = Text(" This may be noise.", "这可能只是波动。")
_PHASES: Final = Text("By phase: {parts}.", "按阶段：{parts}。")
_OTHER_PHASES: Final = Text("the others {time}", "其余 {time}")
_OF_TAIL: Final = Text("the slowest requests ({count:,})", "最慢的请求（{count:,} 个）")
_OF_FAILED: Final = Text("the failed requests ({count:,})", "失败的请求（{count:,} 个）")
_OF_RISE: Final = Text("the added time", "增加的耗时")
_SUSPECT: Final = Text("{pods} is a suspect in {share:.0%} of {whole}.", "{whole}中，{share:.0%} 的嫌疑方包含 {pods}。")
_SUSPECTS: Final = Text(
    "{pods} are suspects together in {share:.0%} of {whole}.", "{whole}中，{share:.0%} 的嫌疑方同时包含 {pods}。"
)
_ENTRY: Final = Text(
    "{pods} is the entry worker for {share:.0%} of {whole}.", "{whole}中，{share:.0%} 的入口 worker 是 {pods}。"
)
_NOBODY: Final = Text("No pod stands out in {whole}.", "{whole}中，没有哪个 pod 特别突出。")


class Answer(NamedTuple):
    verdict: str
    headline: Text
    points: list[list[Text]]  # each is a claim, and the sentences that explain it


def by_gravity(ops: Iterable[OpComparison]) -> list[OpComparison]:
    """What got worse comes first, then what may have. Among equals, the op with more requests does."""
    return sorted(ops, key=lambda op: (not _is_worse(op), not _risen_figures(op), -op.after.sums.count))


def answer_of(
    ops: list[OpComparison], main: list[OpComparison], gone: list[OpComparison], new_and_failing: list[OpComparison]
) -> Answer:
    """Whatever can fail the gate is in the answer."""
    ops = [op for op in by_gravity(ops) if op.is_judged or op in main or _is_worse(op)]
    risen = [op for op in ops if _risen_figures(op)]
    better = [op for op in ops if op.verdict == BETTER and op not in risen]
    doubted = [op for op in ops if op.is_judged and op.verdict == UNCLEAR and op not in risen]
    points = [
        [_NEW.filled(op=op.name, failed=op.after.sums.errors, after=op.after.sums.count)] for op in new_and_failing
    ]
    for op in risen[:_MAX_OPS_NAMED]:
        names = _risen_figures(op)
        points += [[_claim(op, name), *_reasons(op, name)] for name in (names if op is risen[0] else names[:1])]
    points += [[_GONE.filled(op=op.name, before=op.before.sums.count, after=op.after.sums.count)] for op in gone]
    for op in better[:_MAX_OPS_NAMED]:
        name = next(name for name in _FIGURES if name in op.figures and op.figures[name].verdict == BETTER)
        points.append([_claim(op, name)])
    worse = [*new_and_failing, *filter(_is_worse, risen)]
    if not worse and not any(op.is_judged for op in ops):
        return Answer(UNCLEAR, _NO_DATA, points)
    if doubted:
        points.append([_DOUBTED.filled(ops=_names(doubted))])
    maybe = risen + [op for op in gone if op not in risen]
    for verdict, named in ((WORSE, worse), (UNCLEAR, maybe), (BETTER, better)):
        if named:
            return Answer(verdict, _HEADLINES[verdict].filled(ops=_names(named)), points)
    return Answer(SAME, _NOT_CLEARLY if doubted else _SAME, points)


def _is_worse(op: OpComparison) -> bool:
    return any(change.verdict == WORSE for change in op.figures.values())


def _risen_figures(op: OpComparison) -> list[str]:
    """Those worth a sentence, the certain ones first. A doubtful time is left out if another time tells of it."""
    figures = {name: op.figures[name] for name in _FIGURES if name in op.figures}
    risen = [name for name, change in figures.items() if change.verdict == WORSE or change.is_large]
    certain = [name for name in risen if figures[name].verdict == WORSE]
    has_p99 = op.is_judged and not op.is_untimed and op.after.sums.count >= _LEAST_FOR_P99
    has_doubled = has_p99 and figures["p99"].verdict == UNCLEAR and figures["p99"].relative > 1
    times = [name for name in figures if name not in SHARES and (name in risen or (name == "p99" and has_doubled))]
    named = [name for name in risen if name in SHARES] + times[:1]
    named += [name for name in certain if name in ("typical", "p50")][:1] or certain[:1]
    return sorted(dict.fromkeys(named), key=lambda name: name not in certain)


def _reasons(op: OpComparison, name: str) -> Iterator[Text]:
    """The phases and the pods behind a figure's rise."""
    if name == ERRORS:
        failed = op.after.sums.errors
        yield from _who(_OF_FAILED.filled(count=failed), {pods: n / failed for pods, n in op.after.failed.items()}, {})
    elif name in ("p99", "p90"):
        before, after = (run.tail(PERCENTILES[name]) for run in (op.before, op.after))
        yield from _by_phase({each: after.phases_us.get(each, 0) - before.phases_us.get(each, 0) for each in op.phases})
        nodes = after.nodes if after.requests >= _LEAST_FOR_NODES else {}
        yield from _who(_OF_TAIL.filled(count=after.requests), after.suspects, nodes)
    elif name in ("typical", "mean"):
        yield from _by_phase({phase: figures[name].difference for phase, figures in op.phases.items()})
        # Pods are known by what they add to the mean, so they explain only a rise that is most of the mean's.
        if 0 < op.figures["mean"].difference < 2 * op.figures[name].difference:
            lists = op.suspects(), op.nodes()
            added_us = max(op.figures["mean"].difference, *(sum(pod.adds_us for pod in each) for each in lists))
            yield from _who(_OF_RISE, *({pod.pods: pod.adds_us / added_us for pod in each} for each in lists))


def _claim(op: OpComparison, name: str) -> Text:
    change = op.figures[name]
    before, after = ((percent if name in SHARES else span)(each.value) for each in change[:2])
    return (_ROSE if change.difference > 0 else _FELL).filled(
        op=op.name, figure=_FIGURES[name], before=before, after=after,
        by="" if name in SHARES else _BY.filled(time=span(abs(change.difference))),
        doubt=_NOISE if change.verdict == UNCLEAR else "",
    )  # fmt: skip


def _by_phase(moves_us: Mapping[str, float]) -> Iterator[Text]:
    """The phases that rose most, until little of the rise is left, and the sum of the others."""
    left_us = rise_us = sum(moves_us.values())
    parts = []
    for phase in sorted(moves_us, key=lambda phase: (-moves_us[phase], phase))[:_MAX_PHASES_NAMED]:
        if left_us > rise_us * _SMALL_PART:
            parts.append(f"{phase} {_signed(moves_us[phase])}")
            left_us -= moves_us[phase]
    if parts:
        others = [_OTHER_PHASES.filled(time=_signed(left_us))] if abs(left_us) > rise_us / 100 else []
        yield _PHASES.filled(parts=_listed([*parts, *others]))


def _signed(move_us: float) -> str:
    return ("+" if move_us > 0 else "-") + span(abs(move_us))


def _who(whole: Text, suspects: Mapping[Pods, float], nodes: Mapping[Pods, float]) -> list[Text]:
    """Entry workers count only where most requests have no suspect. A crowd of suspects names nobody."""
    alone, shares = (_SUSPECT, suspects) if sum(suspects.values()) >= 0.5 else (_ENTRY, nodes)
    return [
        (_SUSPECTS if len(pods) > 1 else alone).filled(pods=_listed(pods), share=share, whole=whole)
        for pods, share in _standing_out(shares)
        if len(pods) <= 2
    ] or [_NOBODY.filled(whole=whole)]


def _standing_out(shares: Mapping[Pods, float]) -> list[tuple[Pods, float]]:
    """One or two parties that have half of the whole, each with twice as much as the next.

    A pod gets all the shares in which it has a part. If it mostly has the same partners, as on a link, all are named.
    """
    left = dict(shares)
    found: list[tuple[Pods, float]] = []
    while left and len(found) < 3:
        totals: dict[str, float] = {}
        for pods, share in left.items():
            for pod in pods:
                totals[pod] = totals.get(pod, 0) + share
        first = max(sorted(totals), key=totals.__getitem__)
        its = {pods: left.pop(pods) for pods in sorted(left) if first in pods}
        usual = max(its, key=its.__getitem__)
        has_partners = len(usual) > 1 and its[usual] >= 0.8 * totals[first]
        found.append((usual, its[usual]) if has_partners else ((first,), totals[first]))
    ranked = [*(share for _, share in found), 0, 0, 0]
    counts = (count for count in (1, 2) if sum(ranked[:count]) >= 0.5 and ranked[count - 1] >= 2 * ranked[count])
    return found[: next(counts, 0)]


def _names(ops: list[OpComparison]) -> Text:
    named, more = _listed(op.name for op in ops[:_MAX_OPS_NAMED]), len(ops) - _MAX_OPS_NAMED
    return _MORE.filled(ops=named, count=more) if more > 0 else named


def _listed(parts: Iterable[Text | str]) -> Text:
    texts = [each if isinstance(each, Text) else Text(each, each) for each in parts]
    return Text(", ".join(each.en for each in texts), "、".join(each.zh for each in texts))
