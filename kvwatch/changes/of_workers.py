"""The changes that one worker's signs of life show. Their times are on its own clock."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.changes.change import Change, ChangeKind
from kvwatch.logs import life_marks as marks
from kvwatch.stats.life import DEFAULT_INTERVAL_S, Absence, AbsenceKind, LifeSign
from kvwatch.stats.lives import Lives

FULL_RATIO: Final = 0.85  # allocations fail from about here, because the free rest is in pieces
ROOMY_RATIO: Final = 0.5  # under the lowest level to which a worker evicts, so a cache that stays full is no news
_NOT_FULL_RATIO: Final = 0.75
_SEEN_NOT_EVICTING_S: Final = 300
_OWN_FLAGS: Final = ("worker_address=", "bind_address=")  # a new pod has a new address
_MAX_FLAGS_TOLD: Final = 8


def changes_of(pod: str, signs: Sequence[LifeSign], absences: Sequence[Absence]) -> Iterator[Change]:
    """`signs` are in order, with the facts among them."""
    yield from _starts_and_stops(pod, signs)
    yield from _settings(pod, signs)
    yield from _memory(pod, signs)
    started_s = [sign.at_s for sign in signs if sign.mark == marks.STARTED]
    for absence in absences:
        if absence.kind is AbsenceKind.RESTARTED or (absence.kind is AbsenceKind.ENDED and absence.missed_s):
            yield _change(absence.start_s, ChangeKind.DIED, pod)
        # Without its INFO log, only the heartbeats of the new process show that it is back.
        is_back = absence.kind is not AbsenceKind.LATE and absence.end_s <= signs[-1].at_s
        if is_back and not any(abs(at_s - absence.end_s) < DEFAULT_INTERVAL_S for at_s in started_s):
            yield _change(absence.end_s, ChangeKind.SERVING, pod)


def filling_s(lives: Lives, pod: str, start_s: int, end_s: int) -> tuple[int, int] | None:
    """If the pod's memory was full then: when it last had room, and when it was first full, on the shared clock."""
    memory, ahead_s = lives.memory_of(pod), lives.ahead_s(pod)
    first, last = (bisect_left(memory, (at_s + ahead_s, 0)) for at_s in (start_s, end_s))
    around = range(max(0, first - 1), min(last + 1, len(memory)))
    full = next((at for at in around if memory[at][1] >= FULL_RATIO), None)
    if full is None:
        return None
    while full and memory[full - 1][1] >= FULL_RATIO:
        full -= 1
    roomy = next((at for at in reversed(range(full)) if memory[at][1] < ROOMY_RATIO), 0)
    return int(memory[roomy][0]) - ahead_s, int(memory[full][0]) - ahead_s


def _change(at_s: float, kind: ChangeKind, pod: str) -> Change:
    return Change(round(at_s * SECOND_US), kind, pod)


def _starts_and_stops(pod: str, signs: Sequence[LifeSign]) -> Iterator[Change]:
    latest: LifeSign | None = None  # of the marks that tell its state
    for sign in signs:
        is_starting = latest is not None and latest.mark == marks.LAUNCHED
        if sign.mark == marks.LAUNCHED:
            if latest is not None and is_starting:
                yield _change(latest.at_s + 1 / SECOND_US, ChangeKind.START_FAILED, pod)
            yield _change(sign.at_s, ChangeKind.STARTED, pod)
        elif sign.mark == marks.STARTED:
            yield _change(sign.at_s, ChangeKind.SERVING, pod)
        elif sign.mark == marks.STOPPING:
            if latest is None or latest.mark != marks.STOPPING or latest.pid != sign.pid:
                yield _change(sign.at_s, ChangeKind.START_FAILED if is_starting else ChangeKind.STOPPED, pod)
        elif sign.mark or not is_starting:  # a heartbeat ends a start too
            continue
        latest = sign


def _settings(pod: str, signs: Sequence[LifeSign]) -> Iterator[Change]:
    for earlier, later in pairwise(sign for sign in signs if sign.mark == marks.RELEASE):
        if earlier.detail != later.detail:
            yield Change(round(later.at_s * SECOND_US), ChangeKind.RELEASE, pod, earlier.detail, later.detail)
    for earlier, later in pairwise(sign for sign in signs if sign.mark == marks.FLAGS):
        before, after = (_only_in(one.detail, other.detail) for one, other in ((earlier, later), (later, earlier)))
        if before or after:
            yield Change(round(later.at_s * SECOND_US), ChangeKind.FLAGS, pod, before, after)


def _only_in(flags: str, others: str) -> str | None:
    own = sorted(flag for flag in {*flags.splitlines()} - {*others.splitlines()} if not flag.startswith(_OWN_FLAGS))
    return " ".join(own[:_MAX_FLAGS_TOLD] + (["…"] if len(own) > _MAX_FLAGS_TOLD else [])) or None


def _memory(pod: str, signs: Sequence[LifeSign]) -> Iterator[Change]:
    """What was so from the first sign on is no change. So each state is None until it is known."""
    is_full: bool | None = None
    is_evicting: bool | None = None
    first_s = next((sign.at_s for sign in signs if not sign.mark), 0.0)
    for sign in signs:
        at_us, ratio = round(sign.at_s * SECOND_US), sign.memory_ratio
        if sign.mark == marks.LAUNCHED:
            is_full = is_evicting = False
        elif sign.mark == marks.EVICTING:
            if is_evicting is False:
                yield Change(at_us, ChangeKind.EVICTING, pod)
            is_evicting = True
        elif ratio is None:
            continue
        elif ratio < ROOMY_RATIO:
            if is_full:
                yield Change(at_us, ChangeKind.MEMORY_FREED, pod, memory_ratio=ratio)
            is_full = is_evicting = False
        elif ratio >= FULL_RATIO:
            if is_full is False:
                yield Change(at_us, ChangeKind.MEMORY_FULL, pod, memory_ratio=ratio)
            is_full = True
        elif is_evicting is None:
            is_full = False if is_full is None and ratio < _NOT_FULL_RATIO else is_full
            is_evicting = False if sign.at_s - first_s >= _SEEN_NOT_EVICTING_S else None
