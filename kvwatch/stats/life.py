"""What one pod's heartbeats, starts and stops show of its worker.

A worker writes a record to resource.log every 10 s, and flushes it at once: its *heartbeat*. It waits for the next in
steps of 100 ms, so time in which the process did not run makes the next one late by about as much.
"""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import groupby, pairwise
from math import inf
from operator import attrgetter
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.logs.life_marks import LAUNCHED, MISSED, STARTED, STOPPING, UNWATCHED
from kvwatch.logs.resources import SAME_REPORT_US

DEFAULT_INTERVAL_S: Final = 10.0
ON_TIME_S: Final = 0.09  # healthy workers on a busy host are up to 0.08 s late
LONGEST_SILENCE_S: Final = 3600  # a log that ended longer ago says nothing of today's trouble


class AbsenceKind(StrEnum):
    """How the logs show that a worker did not run. The values are public."""

    LATE = "log_late"
    ENDED = "log_ended"
    RESTARTED = "restarted"
    STOPPED = "stopped"


class Absence(NamedTuple):
    """A time in which a worker did not run for `lost_s`. It has no `end_s` while the worker is not back."""

    kind: AbsenceKind
    start_s: float
    end_s: float = inf
    lost_s: float = 0.0
    missed_s: float = 0.0  # when its own daemon last said that it is overdue


class LifeSign(NamedTuple):
    """A heartbeat, or one of the `life_marks`. It is part of the saved state."""

    at_s: float
    pid: int
    gets: int = -1  # since the worker began, or -1 if the record does not say
    empty: bool = False  # it holds no value, and has never been asked for one
    mark: str = ""
    detail: str = ""
    memory_ratio: float | None = None


SIGN_ORDER: Final = attrgetter("at_s", "pid", "gets", "mark", "detail")


class Life(NamedTuple):
    """What one pod's signs show, on its own clock."""

    first_s: float
    last_s: float
    interval_s: float
    absences: list[Absence]
    last_empty_s: list[float]  # for each start: the last heartbeat before any request came
    memory: list[tuple[float, float]]  # the time of each heartbeat that tells it, and the share in use
    out_of_service: set[int]  # the pids that have not served since they were launched or stopped


UNKNOWN_LIFE: Final = Life(inf, -inf, DEFAULT_INTERVAL_S, [], [], [], set())


def life_of(unordered: Iterable[LifeSign]) -> Life:
    signs = _without_strays(_completed(unordered))
    by_pid = [list(group) for _, group in groupby(sorted(signs, key=attrgetter("pid")), attrgetter("pid"))]
    beats = [[sign for sign in own if not sign.mark] for own in by_pid]
    interval_s = _interval_s([later.at_s - earlier.at_s for own in beats for earlier, later in pairwise(own)])
    served_s = [[sign.at_s for sign in own if sign.mark in ("", STARTED)] for own in by_pid]
    latest = {sign.pid: sign.mark for sign in signs if sign.mark in ("", STARTED, LAUNCHED)}
    absences, out_of_service = [], {pid for pid, mark in latest.items() if mark == LAUNCHED}
    for own, own_s in zip(by_pid, served_s, strict=True):
        for absence in _absences_of(own, interval_s):
            if absence.kind is AbsenceKind.STOPPED and absence.end_s == inf:
                out_of_service.add(own[0].pid)
            # Two workers may run side by side under one name, so only one that began later takes another's place.
            back_s = [each[0] for each in served_s if each and each[0] > max([absence.start_s, *own_s[-1:]])]
            absences.append(_ended(absence, min(back_s)) if back_s and absence.end_s == inf else absence)
    alive_s = [at_s for own_s in served_s for at_s in own_s] or [signs[0].at_s]
    last_empty_s = [
        one.at_s for own in beats for one, then in pairwise([*own, LifeSign(0, 0)]) if one.empty > then.empty
    ]
    absences.sort(key=attrgetter("start_s"))
    memory = [(sign.at_s, sign.memory_ratio) for sign in signs if sign.memory_ratio is not None]
    return Life(min(alive_s), max(alive_s), interval_s, absences, last_empty_s, memory, out_of_service)


def _absences_of(signs: list[LifeSign], interval_s: float) -> Iterator[Absence]:
    """For the signs of one pid. In a container a new process has the old pid, but its counts start again."""
    beat: LifeSign | None = None
    away: Absence | None = None  # if nothing more comes
    launching = False
    for sign in signs:
        if sign.mark == LAUNCHED:
            launching = True
        elif sign.mark == STOPPING:
            if not launching and (away is None or away.kind is not AbsenceKind.STOPPED):
                away = Absence(AbsenceKind.STOPPED, sign.at_s)
        elif sign.mark == MISSED:
            away = (away or Absence(AbsenceKind.ENDED, sign.at_s))._replace(missed_s=sign.at_s)
        elif sign.mark != UNWATCHED:
            is_stopped = away is not None and away.kind is AbsenceKind.STOPPED
            is_new = launching or (is_stopped if sign.mark else beat is not None and sign.gets < beat.gets)
            if away is not None and is_new:
                yield _ended(away, sign.at_s)
            elif beat is not None and not sign.mark and (lost_s := sign.at_s - beat.at_s - interval_s) > ON_TIME_S:
                yield Absence(AbsenceKind.LATE, beat.at_s, sign.at_s, lost_s)
            if is_new or not is_stopped:  # heartbeats go on during a shutdown
                away = Absence(AbsenceKind.ENDED, sign.at_s)
            beat, launching = (None if is_new else beat) if sign.mark else sign, False
    if away is not None and (signs[-1].mark != UNWATCHED or away.missed_s or away.kind is AbsenceKind.STOPPED):
        yield away


def _ended(away: Absence, back_s: float) -> Absence:
    return away._replace(kind=away.kind if away.kind is AbsenceKind.STOPPED else AbsenceKind.RESTARTED, end_s=back_s)


def _completed(signs: Iterable[LifeSign]) -> list[LifeSign]:
    """In order, with one heartbeat for a report that stands in two files. What one does not say is as it was before."""
    merged: list[LifeSign] = []
    for sign in sorted(signs, key=SIGN_ORDER):
        twin = merged[-1] if merged and (sign.at_s - merged[-1].at_s) * SECOND_US < SAME_REPORT_US else None
        if twin is None or twin.mark or sign.mark or (twin.pid and sign.pid):
            merged.append(sign)
        else:
            ratio = sign.memory_ratio if twin.memory_ratio is None else twin.memory_ratio
            pid, gets = twin.pid or sign.pid, max(twin.gets, sign.gets)
            merged[-1] = LifeSign(twin.at_s, pid, gets, twin.empty or sign.empty, memory_ratio=ratio)
    pid, gets = next((sign.pid for sign in merged if sign.pid), 0), -1
    for at, sign in enumerate(merged):
        pid, gets = sign.pid or pid, -1 if sign.mark == LAUNCHED else gets if sign.gets < 0 else sign.gets
        merged[at] = sign._replace(pid=pid, gets=gets)
    return merged


def _without_strays(signs: list[LifeSign]) -> list[LifeSign]:
    """A heartbeat that lies an hour from all other signs has a wrong date."""
    close = {sign for pair in pairwise(signs) if pair[1].at_s - pair[0].at_s <= LONGEST_SILENCE_S for sign in pair}
    return [sign for sign in signs if sign.mark or sign in close] or signs


def _interval_s(gaps_s: list[float]) -> float:
    """The flag `log_monitor_interval_ms`. Just over the default, it is the default of a worker that is always late.

    It is not the shortest gap, which one step of the clock would set for good.
    """
    short_s = sorted(gaps_s)[len(gaps_s) // 4] if gaps_s else DEFAULT_INTERVAL_S
    is_default = short_s > DEFAULT_INTERVAL_S / 2 if len(gaps_s) < 4 else 1 <= short_s / DEFAULT_INTERVAL_S < 1.4
    return DEFAULT_INTERVAL_S if is_default else short_s
