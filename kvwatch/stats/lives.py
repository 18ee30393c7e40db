"""Signs of life: tells when a worker was not running, and why, from its heartbeats and its starts and stops."""

import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, pairwise
from math import inf
from operator import attrgetter
from statistics import median_low
from typing import Final

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.base.stamps import SECOND_US
from kvwatch.join.offsets import seconds_ahead
from kvwatch.logs.event import Process
from kvwatch.logs.life_marks import EVICTING, FACTS, MISSED, is_mark
from kvwatch.logs.resources import ResourceSample, resource_sample
from kvwatch.stats.life import (
    DEFAULT_INTERVAL_S,
    LONGEST_SILENCE_S,
    SIGN_ORDER,
    UNKNOWN_LIFE,
    Absence,
    AbsenceKind,
    Life,
    LifeSign,
    life_of,
)

MIN_LATE_S: Final = 0.25  # less than this, in all, proves nothing
MISSED_HEARTBEATS: Final = 3
STOPPED_AT_MOST_S: Final = 300  # a worker that was stopped in good order should be back by then

_LATE_FACTOR: Final = 4  # a worker must be this much later than most others, or they all shared a host that paused
_EMPTY_BYTES: Final = 1 << 20
_START_UP_S: Final = 20  # from the last record of an empty worker; the first request comes within 10 s of it
_COMPARED_PODS: Final = 32
_SIGNS_PER_FACT: Final = 8  # a pod keeps that many times fewer facts of each kind than signs


class Lives:
    """Keeps the latest signs of each pod. Times in its answers are on the clock that most nodes share."""

    def __init__(self, max_pods: int = sys.maxsize, max_signs: int = sys.maxsize) -> None:
        self.offsets_us: Mapping[str, int] = {}  # how far each pod's clock is ahead
        self.changes = 0
        self._signs = BoundedMap[str, BoundedMap[LifeSign, None]](max_pods)
        self._facts = BoundedMap[str, dict[str, set[LifeSign]]](max_pods)  # by pod and mark
        self._touched: set[str] = set()
        self._lives = BoundedMap[str, Life](max_pods)  # until the pod's next sign
        self._max_pods = max_pods
        self._max_signs = max_signs

    def add_records(self, records: Iterable[tuple[Process, int, str]]) -> None:
        for process, at_us, text in records:
            if is_mark(text):
                mark, _, detail = text.partition(" ")
                self._add(process.name, LifeSign(at_us / SECOND_US, process.pid, mark=mark, detail=detail))
            else:
                self.add_samples([resource_sample(process, at_us, text)])

    def add_samples(self, samples: Iterable[ResourceSample]) -> None:
        for sample in samples:
            gets, used_bytes = sum(sample.gets.values()) if sample.gets else -1, sample.memory_used_bytes
            empty = not gets and used_bytes is not None and used_bytes < _EMPTY_BYTES
            ratio = None if sample.memory_ratio is None else round(sample.memory_ratio, 3)
            self._add(sample.pod, LifeSign(sample.at_us / SECOND_US, sample.pid, gets, empty, memory_ratio=ratio))

    def save(self) -> dict[str, list[LifeSign]]:
        return {pod: self._all_of(pod) for pod in (*self._facts, *self._signs)}

    def restore(self, saved: dict[str, list[LifeSign]]) -> None:
        for pod, signs in saved.items():
            for sign in sorted([*self._signs.pop(pod, ()), *signs], key=SIGN_ORDER):
                self._add(pod, sign)

    def take_touched(self) -> set[str]:
        """The pods that have got a sign since the last call."""
        touched, self._touched = self._touched, set()
        return touched

    def touch_all(self) -> None:
        self._touched = self._signs.keys() | self._facts.keys()

    def signs_of(self, pod: str) -> list[LifeSign]:
        """In order, with its facts, and on its own clock."""
        return sorted(self._all_of(pod), key=SIGN_ORDER)

    def absences_of(self, pod: str) -> list[Absence]:
        """On its own clock. A healthy worker's log has `ENDED` too."""
        return self._life(pod).absences

    def memory_of(self, pod: str) -> list[tuple[float, float]]:
        return self._life(pod).memory

    def is_heard_after(self, pod: str, at_us: int) -> bool:
        return self._has_signs(pod, at_us / SECOND_US + 1, inf)

    def ahead_s(self, pod: str) -> int:
        return seconds_ahead(self.offsets_us, pod)

    def interval_s(self, pod: str) -> float:
        return self._life(pod).interval_s

    def away(self, pod: str) -> Absence | None:
        """What has become of the pod's worker since its last heartbeat. A healthy one's log has `ENDED` too."""
        found = [self._shifted(pod, each) for each in self.absences_of(pod)[-_COMPARED_PODS:] if each.end_s == inf]
        return max(found, key=attrgetter("missed_s", "start_s"), default=None)

    def is_stopped(self, pod: str) -> bool:
        """Whether its worker was stopped in good order, and none has served since."""
        away = self.away(pod)
        return away is not None and away.kind is AbsenceKind.STOPPED

    def is_in_service(self, process: Process) -> bool:
        """False while it is on its way in or out. Its lines then do not show that it serves."""
        return process.pid not in self._life(process.name).out_of_service

    def missed_heartbeats(self, pod: str, silent_s: float) -> float:
        return silent_s / max(DEFAULT_INTERVAL_S, self.interval_s(pod))

    def is_overdue(self, pod: str, silent_s: float) -> bool:
        if self.is_stopped(pod):
            return silent_s >= STOPPED_AT_MOST_S
        return self.missed_heartbeats(pod, silent_s) >= MISSED_HEARTBEATS

    def missed(self) -> Iterator[tuple[str, Absence]]:
        """The workers that their own daemon has found overdue, and that are not back."""
        for pod, signs in self._signs.items():
            absence = self.away(pod) if any(sign.mark == MISSED for sign in islice(reversed(signs), 8)) else None
            if absence is not None and absence.missed_s:
                yield pod, absence

    def absence(self, pod: str, start_s: float, end_s: float, now_s: float) -> Absence | None:
        """Proof that the pod's worker was not running at some time from `start_s` to `end_s`, while others were.

        `now_s` is a time up to which the logs have been read. Several late heartbeats are added up.
        """
        found = self._absences(pod, start_s, end_s)
        for each in found:
            if each.kind is not AbsenceKind.LATE and (each.kind is not AbsenceKind.ENDED or self._is_over(pod, each)):
                return each
        late = [each for each in found if each.kind is AbsenceKind.LATE]
        lost_s = sum(each.lost_s for each in late)
        if lost_s >= MIN_LATE_S and lost_s >= _LATE_FACTOR * self._lost_by_others_s(
            pod, late[0].start_s, late[-1].end_s
        ):
            return Absence(AbsenceKind.LATE, late[0].start_s, late[-1].end_s, lost_s)
        return next((each for each in found if each not in late and now_s > self._due_s(pod, each)), None)

    def latest_end(self, before_s: float) -> Absence | None:
        """The last time, in the hour before, that any worker was stopped or is known to have died."""
        found = [each for pod in self._signs for each in self._absences(pod, before_s - LONGEST_SILENCE_S, before_s)]
        ends = [each for each in found if each.missed_s or each.kind in (AbsenceKind.STOPPED, AbsenceKind.RESTARTED)]
        return max(ends, key=attrgetter("start_s"), default=None)

    def ran_throughout(self, pod: str, start_s: float, end_s: float) -> bool:
        """Whether the pod has heartbeats of that time, and they were about as punctual as the others'."""
        if not self._has_signs(pod, start_s, end_s):
            return False
        lost_s = self._lost_s(pod, start_s, end_s)
        return lost_s <= min(2 * MIN_LATE_S, MIN_LATE_S / 2 + self._lost_by_others_s(pod, start_s, end_s))

    def is_start_up(self, start_s: float, end_s: float) -> bool:
        """Whether that time lies within the first seconds of the cluster. Most workers must have been empty then."""
        pods = self._some_pods(start_s, end_s)
        moments_s = [at_s - self.ahead_s(pod) for pod in pods for at_s in self._life(pod).last_empty_s]
        return 2 * sum(end_s - _START_UP_S <= at_s <= end_s for at_s in moments_s) > len(pods)

    def _all_of(self, pod: str) -> list[LifeSign]:
        return [*self._signs.get(pod, ()), *[fact for facts in self._facts.get(pod, {}).values() for fact in facts]]

    def _add_fact(self, pod: str, fact: LifeSign) -> None:
        by_mark = self._facts[pod] = self._facts.get(pod, {})
        facts = by_mark.setdefault(fact.mark, set())
        facts.add(fact)
        if len(facts) > self._max_signs // _SIGNS_PER_FACT:
            ordered = sorted(facts, key=SIGN_ORDER)
            # What matters of evictions is when they began, so those are thinned.
            closest = min(pairwise(ordered[:-1]), key=lambda pair: pair[1].at_s - pair[0].at_s, default=ordered)
            facts.remove(closest[-1] if fact.mark == EVICTING else ordered[0])

    def _add(self, pod: str, sign: LifeSign) -> None:
        self.changes += 1
        if len(self._touched) < self._max_pods:
            self._touched.add(pod)
        if sign.mark in FACTS:
            self._add_fact(pod, sign)
            return
        signs = self._signs[pod] = self._signs.get(pod) or BoundedMap(self._max_signs)
        if sign.mark and len(marks := [each for each in signs if each.mark]) >= self._max_signs // 2:
            del signs[marks[len(marks) // 2]]  # a crash loop must not push out how it began
        signs.setdefault(sign, None)
        self._lives.pop(pod, None)

    def _absences(self, pod: str, start_s: float, end_s: float) -> list[Absence]:
        absences, key = self._life(pod).absences, attrgetter("start_s")
        first, last = (
            bisect_left(absences, at_s + self.ahead_s(pod), key=key) for at_s in (start_s - LONGEST_SILENCE_S, end_s)
        )
        earlier = [each for each in absences[max(0, first - 1) : first] if each.missed_s]
        return [
            shifted for each in earlier + absences[first:last] if (shifted := self._shifted(pod, each)).end_s > start_s
        ]

    def _shifted(self, pod: str, absence: Absence) -> Absence:
        kind, start_s, end_s, lost_s, missed_s = absence
        ahead_s = self.ahead_s(pod)
        return Absence(kind, start_s - ahead_s, end_s - ahead_s, lost_s, missed_s and missed_s - ahead_s)

    def _lost_s(self, pod: str, start_s: float, end_s: float) -> float:
        return sum(each.lost_s for each in self._absences(pod, start_s, end_s))

    def _lost_by_others_s(self, pod: str, start_s: float, end_s: float) -> float:
        others = [other for other in self._some_pods(start_s, end_s) if other != pod]
        return median_low([self._lost_s(other, start_s, end_s) for other in others] or [0.0])

    def _some_pods(self, start_s: float, end_s: float) -> list[str]:
        """Of those that have signs of that time, enough to compare with."""
        pods = (pod for pod in sorted(self._signs) if self._has_signs(pod, start_s, end_s))
        return list(islice(pods, _COMPARED_PODS))

    def _is_over(self, pod: str, ended: Absence) -> bool:
        """Whether two heartbeats are missing while others go on, and not only that the logs stop here."""
        due_s = self._due_s(pod, ended)
        return bool(ended.missed_s) or bool(set(self._some_pods(due_s, due_s + 60)) - {pod})

    def _due_s(self, pod: str, ended: Absence) -> float:
        return ended.start_s + 2 * self.interval_s(pod) + 1

    def _has_signs(self, pod: str, start_s: float, end_s: float) -> bool:
        life, ahead_s = self._life(pod), self.ahead_s(pod)
        return life.first_s - ahead_s <= end_s and life.last_s - ahead_s >= start_s

    def _life(self, pod: str) -> Life:
        if pod not in self._signs:
            return UNKNOWN_LIFE
        if pod not in self._lives:
            self._lives[pod] = life_of(self._signs[pod])
        return self._lives[pod]
