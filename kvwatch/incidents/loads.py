"""What the load was before an incident and during it, and who wrote most to a worker."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median_high
from typing import Final

import msgspec

from kvwatch.changes.change import Rate
from kvwatch.changes.of_loads import STEP_S, Load, has_jumped, rate_of
from kvwatch.incidents.episodes import Episode
from kvwatch.incidents.seconds import Second, ranked

_LEAST_STEPS_BEFORE: Final = 2
_LEAST_HEAVY_S: Final = 3  # clients catch up in a burst after any pause
_LEAST_PART: Final = 0.2  # of a rise, for its largest maker to be named
_MAX_WRITERS: Final = 3


class LoadShift(msgspec.Struct, frozen=True, omit_defaults=True):
    """The whole cluster's load. It `rose` if it was several times the usual while most of the requests went bad.

    `pod` made the largest part of that rise: a client or, without the clients' logs, the `worker` at which it came in.
    """

    before: Rate
    during: Rate
    rose: bool = False
    pod: str | None = None
    worker: str | None = None
    pod_during: Rate | None = None


class Writer(msgspec.Struct, frozen=True):
    """What one client wrote to a worker while its memory filled."""

    client: str
    written_bytes: int


def load_shift(seconds: Sequence[Second], episode: Episode) -> LoadShift | None:
    """None if `seconds` hold too little time before the episode."""
    steps: dict[int, list[Second]] = {}
    for second in seconds:
        if second.at_s // STEP_S < episode.first_s // STEP_S and second.loads:
            steps.setdefault(second.at_s // STEP_S, []).append(second)
    during = [second for second in seconds if episode.first_s <= second.at_s <= episode.last_s]
    if len(steps) < _LEAST_STEPS_BEFORE or not during:
        return None
    before = _usual(steps.values())
    # In a large cluster, one second stands for several.
    width_s = STEP_S if all(second.at_s % STEP_S == 0 for second in seconds) else 1
    heavy = [second for second in during if has_jumped(_rate([second], width_s), before)]
    is_lasting = len(heavy) * width_s >= _LEAST_HEAVY_S
    while_heavy, in_all = (sum(second.troubled(episode.level) for second in some) for some in (heavy, during))
    if not is_lasting or 2 * while_heavy < in_all:
        return LoadShift(before, _rate(during, max(width_s, episode.last_s + 1 - episode.first_s)))
    rate = _rate(heavy, len(heavy) * width_s)
    by_bytes = has_jumped(Rate(0, rate.bytes_per_s), before)
    totals: Counter[str] = Counter()
    for second in heavy:
        totals.update({pod: load.moved_bytes if by_bytes else load.requests for pod, load in second.loads.items()})
    pod = ranked(totals)[0][0]
    own, own_before = _rate(heavy, len(heavy) * width_s, pod), _usual(steps.values(), pod)
    if _rise(own, own_before, by_bytes) < _LEAST_PART * _rise(rate, before, by_bytes):
        return LoadShift(before, rate, rose=True)
    worker = next((load.worker for load in _loads(heavy, pod) if load.worker), None)
    return LoadShift(before, rate, True, pod, worker, own)


def writers(seconds: Sequence[Second], worker: str, first_s: int, last_s: int) -> list[Writer]:
    written: Counter[str] = Counter()
    for second in seconds:
        for pod, load in second.loads.items() if first_s <= second.at_s <= last_s else ():
            if load.is_client and load.worker == worker and load.written_bytes:
                written[pod] += load.written_bytes
    return [Writer(*each) for each in ranked(written)[:_MAX_WRITERS]]


def _loads(seconds: Iterable[Second], pod: str | None) -> list[Load]:
    return [load for second in seconds for name, load in second.loads.items() if pod in (None, name)]


def _rate(seconds: Iterable[Second], span_s: int, pod: str | None = None) -> Rate:
    return rate_of(_loads(seconds, pod), span_s)


def _usual(steps: Iterable[list[Second]], pod: str | None = None) -> Rate:
    rates = [_rate(step, STEP_S, pod) for step in steps]
    return Rate(median_high(each.requests_per_s for each in rates), median_high(each.bytes_per_s for each in rates))


def _rise(rate: Rate, before: Rate, by_bytes: bool) -> float:
    return rate.bytes_per_s - before.bytes_per_s if by_bytes else rate.requests_per_s - before.requests_per_s
