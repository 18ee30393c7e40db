"""What a comparison comes to, in sentences: what got worse, by how much, in which phases and on which pods."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Final, NamedTuple

from kvwatch.base.formats import percent, span
from kvwatch.base.text import Text, listed, phrase
from kvwatch.stats.comparison import PERCENTILES, OpComparison
from kvwatch.stats.estimates import BETTER, SAME, UNCLEAR, WORSE
from kvwatch.stats.runs import ERRORS, MISSES, MISSING_KEYS, SHARES, Pods

_MAX_OPS_NAMED: Final = 3
_MAX_PHASES_NAMED: Final = 5
_SMALL_PART: Final = 0.1
_LEAST_FOR_P99: Final = 200  # requests; with fewer, P99 is one or two of them
_LEAST_FOR_NODES: Final = 10  # requests; fewer can have the same entry worker by chance
_FIGURES: Final = (ERRORS, MISSES, MISSING_KEYS, "p99", "p90", "typical", "p50", "mean")  # the most telling first


class Answer(NamedTuple):
    verdict: str
    headline: Text
    points: list[list[Text]]  # each is a claim, and the sentences that explain it


def by_gravity(ops: Iterable[OpComparison]) -> list[OpComparison]:
    """What got worse comes first, then what may have. Among equals, the op with more requests does."""
    return sorted(ops, key=lambda op: (not _is_worse(op), not _risen_figures(op), -op.after.sums.count))


def answer_of(ops: list[OpComparison]) -> Answer:
    """Whatever can fail the gate is in the answer."""
    gone, new_and_failing = [op for op in ops if op.is_gone], [op for op in ops if op.is_new_and_failing]
    ops = [op for op in by_gravity(ops) if op.is_judged or op.is_main or _is_worse(op)]
    risen = [op for op in ops if _risen_figures(op)]
    better = [op for op in ops if op.verdict == BETTER and op not in risen]
    doubted = [op for op in ops if op.is_judged and op.verdict == UNCLEAR and op not in risen]
    points = [
        [phrase("compare.new", op=op.name, failed=op.after.sums.errors, after=op.after.sums.count)]
        for op in new_and_failing
    ]
    for op in risen[:_MAX_OPS_NAMED]:
        names = _risen_figures(op)
        points += [[_claim(op, name), *_reasons(op, name)] for name in (names if op is risen[0] else names[:1])]
    points += [
        [phrase("compare.gone", op=op.name, before=op.before.sums.count, after=op.after.sums.count)] for op in gone
    ]
    for op in better[:_MAX_OPS_NAMED]:
        name = next(name for name in _FIGURES if name in op.figures and op.figures[name].verdict == BETTER)
        points.append([_claim(op, name)])
    worse = [*new_and_failing, *filter(_is_worse, risen)]
    if not worse and not any(op.is_judged for op in ops):
        return Answer(UNCLEAR, phrase("compare.no_data"), points)
    if doubted:
        points.append([phrase("compare.doubted", ops=_names(doubted))])
    maybe = risen + [op for op in gone if op not in risen]
    for verdict, named in ((WORSE, worse), (UNCLEAR, maybe), (BETTER, better)):
        if named:
            return Answer(verdict, phrase(f"compare.headline.{verdict}", ops=_names(named)), points)
    return Answer(SAME, phrase("compare.not_clearly" if doubted else "compare.same"), points)


def _names(ops: list[OpComparison]) -> Text:
    return listed((op.name for op in ops), _MAX_OPS_NAMED)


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
        yield from _who(
            phrase("compare.of_failed", count=failed), {pods: n / failed for pods, n in op.after.failed.items()}, {}
        )
    elif name in ("p99", "p90"):
        before, after = (run.tail(PERCENTILES[name]) for run in (op.before, op.after))
        yield from _by_phase({each: after.phases_us.get(each, 0) - before.phases_us.get(each, 0) for each in op.phases})
        nodes = after.nodes if after.requests >= _LEAST_FOR_NODES else {}
        yield from _who(phrase("compare.of_tail", count=after.requests), after.suspects, nodes)
    elif name in ("typical", "mean"):
        yield from _by_phase({phase: figures[name].difference for phase, figures in op.phases.items()})
        # Pods are known by what they add to the mean, so they explain only a rise that is most of the mean's.
        if 0 < op.figures["mean"].difference < 2 * op.figures[name].difference:
            lists = op.suspects(), op.nodes()
            added_us = max(op.figures["mean"].difference, *(sum(pod.adds_us for pod in each) for each in lists))
            yield from _who(
                phrase("compare.of_rise"), *({pod.pods: pod.adds_us / added_us for pod in each} for each in lists)
            )


def _claim(op: OpComparison, name: str) -> Text:
    change = op.figures[name]
    before, after = ((percent if name in SHARES else span)(each.value) for each in change[:2])
    return phrase(
        "compare.rose" if change.difference > 0 else "compare.fell",
        op=op.name, figure=phrase(f"compare.figure.{name}"), before=before, after=after,
        by="" if name in SHARES else phrase("compare.by", time=span(abs(change.difference))),
        doubt=phrase("compare.noise") if change.verdict == UNCLEAR else "",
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
        others = [phrase("compare.other_phases", time=_signed(left_us))] if abs(left_us) > rise_us / 100 else []
        yield phrase("compare.phases", parts=listed([*parts, *others]))


def _signed(move_us: float) -> str:
    return ("+" if move_us > 0 else "-") + span(abs(move_us))


def _who(whole: Text, suspects: Mapping[Pods, float], nodes: Mapping[Pods, float]) -> list[Text]:
    """Entry workers count only where most requests have no suspect. A crowd of suspects names nobody."""
    alone, shares = ("compare.suspect", suspects) if sum(suspects.values()) >= 0.5 else ("compare.entry", nodes)
    return [
        phrase("compare.suspects" if len(pods) > 1 else alone, pods=listed(pods), share=percent(share, 0), whole=whole)
        for pods, share in _standing_out(shares)
        if len(pods) <= 2
    ] or [phrase("compare.nobody", whole=whole)]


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
