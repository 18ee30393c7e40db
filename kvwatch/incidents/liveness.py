"""Tells from the times in resource.log when a worker was not running, and when a cluster started.

A worker writes one record every 10 s, and flushes it at once. It waits for the next in steps of 100 ms, so time in
which the process did not run makes the next record late by about as much. When the process ends, the records end.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from itertools import pairwise
from statistics import median_low
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.logs.resources import SAME_REPORT_US, ResourceSample

DEFAULT_INTERVAL_S: Final = 10.0
ON_TIME_S: Final = 0.09  # healthy workers on a busy host are up to 0.08 s late
MIN_LATE_S: Final = 0.25  # less than this, in all, proves nothing

_LONGEST_SILENCE_S: Final = 3600  # a log that ended longer ago says nothing of today's trouble
_LATE_FACTOR: Final = 4  # a worker must be this much later than most others, or they all shared a host that paused
_EMPTY_BYTES: Final = 1 << 20
_START_UP_S: Final = 20  # from the last record of an empty worker; the first request comes within 10 s of it


class SilenceKind(StrEnum):
    """How resource.log shows that a worker did not run."""

    LATE = "log_late"
    ENDED = "log_ended"
    RESTARTED = "restarted"


class Silence(NamedTuple):
    """A time between two records, or after the last, in which a worker did not run for `lost_s`."""

    kind: SilenceKind
    start_s: float
    end_s: float
    lost_s: float


class Beat(NamedTuple):
    """One record of resource.log, as far as it is a sign of life. It is part of the saved state."""

    at_s: float
    pid: int
    gets: int  # since the worker began, or -1 if the record does not say
    empty: bool  # it holds no value, and has never been asked for one


class _Life(NamedTuple):
    """What one pod's records show, on its own clock."""

    first_s: float
    last_s: float
    interval_s: float
    silences: list[Silence]
    last_empty_s: list[float]  # for each start: the last record before any request came


class Liveness:
    """Keeps the latest records of each pod. Times in its answers are on the clock that most nodes share."""

    def __init__(self, max_pods: int, max_beats: int) -> None:
        self.offsets_us: Mapping[str, int] = {}  # how far each pod's clock is ahead
        self._beats: dict[str, dict[Beat, None]] = {}  # both in the order of arrival, so the oldest go first
        self._lives: dict[str, _Life] = {}  # until the pod's next record
        self._max_pods = max_pods
        self._max_beats = max_beats

    def add(self, samples: Iterable[ResourceSample]) -> None:
        for sample in samples:
            beats = self._beats[sample.pod] = self._beats.pop(sample.pod, {})
            gets, used_bytes = sum(sample.gets.values()) if sample.gets else -1, sample.memory_used_bytes
            empty = bool(sample.gets) and not gets and used_bytes is not None and used_bytes < _EMPTY_BYTES
            beats[Beat(sample.at_us / SECOND_US, sample.pid, gets, empty)] = None
            if len(beats) > self._max_beats:
                del beats[next(iter(beats))]
            self._lives.pop(sample.pod, None)
            if len(self._beats) > self._max_pods:
                longest_silent = next(iter(self._beats))
                del self._beats[longest_silent]
                self._lives.pop(longest_silent, None)

    def save(self) -> dict[str, list[Beat]]:
        return {pod: list(beats) for pod, beats in self._beats.items()}

    def restore(self, saved: dict[str, list[Beat]]) -> None:
        self._beats = {pod: dict.fromkeys(beats) for pod, beats in saved.items() if beats} | self._beats

    def knows(self, pod: str) -> bool:
        return pod in self._beats

    def silence(self, pod: str, start_s: float, end_s: float, now_s: float) -> Silence | None:
        """Proof that the pod's worker was not running at some time from `start_s` to `end_s`, while others were.

        `now_s` is a time up to which the logs have been read. Several late records are added up.
        """
        found = self._silences(pod, start_s, end_s)
        for each in found:
            if each.kind is SilenceKind.RESTARTED or (
                each.kind is SilenceKind.ENDED and self._is_over(pod, each, now_s)
            ):
                return each
        late = [each for each in found if each.kind is SilenceKind.LATE]
        lost_s = sum(each.lost_s for each in late)
        if lost_s < MIN_LATE_S:
            return None
        start_s, end_s = late[0].start_s, late[-1].end_s
        if _LATE_FACTOR * self._lost_by_others_s(pod, start_s, end_s) > lost_s:
            return None
        return Silence(SilenceKind.LATE, start_s, end_s, lost_s)

    def lost_s(self, pod: str, start_s: float, end_s: float) -> float:
        """By how much the pod's records of that time were late, in all."""
        return sum(each.lost_s for each in self._silences(pod, start_s, end_s) if each.kind is SilenceKind.LATE)

    def ran_throughout(self, pod: str, start_s: float, end_s: float) -> bool:
        """Whether the pod has records of that time, and they were about as punctual as the others'."""
        if not self._has_records(pod, start_s, end_s):
            return False
        lost_s = self.lost_s(pod, start_s, end_s)
        return lost_s <= min(2 * MIN_LATE_S, MIN_LATE_S / 2 + self._lost_by_others_s(pod, start_s, end_s))

    def start_up(self, start_s: float, end_s: float) -> tuple[float, float] | None:
        """The first seconds of the cluster, if they overlap that time. Most workers must have been empty then."""
        moments_s = [
            at_s - self._ahead_s(pod)
            for pod in self._beats
            for at_s in self._life(pod).last_empty_s
            if start_s - _START_UP_S <= at_s - self._ahead_s(pod) <= end_s
        ]
        if not moments_s or 2 * len(moments_s) <= sum(self._has_records(pod, start_s, end_s) for pod in self._beats):
            return None
        return min(moments_s), median_low(moments_s) + _START_UP_S

    def _silences(self, pod: str, start_s: float, end_s: float) -> list[Silence]:
        if pod not in self._beats:
            return []
        ahead_s, silences = self._ahead_s(pod), self._life(pod).silences
        first = bisect_left(silences, start_s + ahead_s - _LONGEST_SILENCE_S, key=_start)
        return [
            each._replace(start_s=each.start_s - ahead_s, end_s=each.end_s - ahead_s)
            for each in silences[first : bisect_left(silences, end_s + ahead_s, key=_start)]
            if each.end_s - ahead_s > start_s
        ]

    def _lost_by_others_s(self, pod: str, start_s: float, end_s: float) -> float:
        """The median."""
        others = [other for other in self._beats if other != pod and self._has_records(other, start_s, end_s)]
        return median_low([self.lost_s(other, start_s, end_s) for other in others] or [0.0])

    def _is_over(self, pod: str, ended: Silence, now_s: float) -> bool:
        """Whether two records are missing, and not only that the logs stop here."""
        due_s = ended.start_s + 2 * self._life(pod).interval_s + 1
        return now_s > due_s or any(
            self._has_records(other, due_s, due_s + 60) for other in self._beats if other != pod
        )

    def _has_records(self, pod: str, start_s: float, end_s: float) -> bool:
        if pod not in self._beats:
            return False
        life, ahead_s = self._life(pod), self._ahead_s(pod)
        return life.first_s - ahead_s <= end_s and life.last_s - ahead_s >= start_s

    def _ahead_s(self, pod: str) -> int:
        return round(self.offsets_us.get(pod, 0) / SECOND_US)

    def _life(self, pod: str) -> _Life:
        if pod not in self._lives:
            self._lives[pod] = _life_of(list(self._beats[pod]))
        return self._lives[pod]


def _life_of(beats: list[Beat]) -> _Life:
    runs = sorted(_runs(_without_strays(_completed(beats))))
    starts_s = [run[0].at_s for run in runs]
    interval_s = _interval_s([later.at_s - earlier.at_s for run in runs for earlier, later in pairwise(run)])
    silences: list[Silence] = []
    last_empty_s: list[float] = []
    for run in runs:
        for earlier, later in pairwise(run):
            if (lost_s := later.at_s - earlier.at_s - interval_s) > ON_TIME_S:
                silences.append(Silence(SilenceKind.LATE, earlier.at_s, later.at_s, lost_s))
        last_s = run[-1].at_s
        later_run = bisect_right(starts_s, last_s)
        kind, end_s = SilenceKind.ENDED, last_s + _LONGEST_SILENCE_S
        if later_run < len(runs) and starts_s[later_run] < end_s:
            kind, end_s = SilenceKind.RESTARTED, starts_s[later_run]
        silences.append(Silence(kind, last_s, end_s, end_s - last_s))
        last_empty_s += [beat.at_s for beat in run if beat.empty][-1:]
    return _Life(
        runs[0][0].at_s, max(run[-1].at_s for run in runs), interval_s, sorted(silences, key=_start), last_empty_s
    )


def _completed(beats: list[Beat]) -> list[Beat]:
    """One beat for a report that stands in both files. What a record does not say is as in the one before it."""
    merged: list[Beat] = []
    for beat in sorted(beats):
        if merged and (beat.at_s - (twin := merged[-1]).at_s) * SECOND_US < SAME_REPORT_US and not twin.pid * beat.pid:
            merged[-1] = Beat(twin.at_s, twin.pid or beat.pid, max(twin.gets, beat.gets), twin.empty or beat.empty)
        else:
            merged.append(beat)
    last = Beat(0, next((beat.pid for beat in merged if beat.pid), 0), 0, False)
    return [
        last := beat._replace(pid=beat.pid or last.pid, gets=last.gets if beat.gets < 0 else beat.gets)
        for beat in merged
    ]


def _runs(beats: list[Beat]) -> Iterator[list[Beat]]:
    """The records of each process. In a container a new process can have the old pid, but its counts start again."""
    run: list[Beat] = []
    for beat in sorted(beats, key=lambda beat: (beat.pid, beat.at_s)):
        if run and (
            beat.pid != run[-1].pid or beat.gets < run[-1].gets or beat.at_s - run[-1].at_s > _LONGEST_SILENCE_S
        ):
            yield run
            run = []
        run.append(beat)
    yield run


def _without_strays(beats: list[Beat]) -> list[Beat]:
    """A record that lies an hour from all others has a wrong date."""
    close = [pair for pair in pairwise(sorted(beats)) if pair[1].at_s - pair[0].at_s <= _LONGEST_SILENCE_S]
    return list({beat for pair in close for beat in pair}) or beats


def _interval_s(gaps_s: list[float]) -> float:
    """The flag `log_monitor_interval_ms`. Just over the default, it is the default of a worker that is always late."""
    short_s = sorted(gaps_s)[len(gaps_s) // 4] if gaps_s else DEFAULT_INTERVAL_S
    if short_s >= DEFAULT_INTERVAL_S and (len(gaps_s) < 3 or short_s < 1.4 * DEFAULT_INTERVAL_S):
        return DEFAULT_INTERVAL_S
    return short_s


def _start(silence: Silence) -> float:
    return silence.start_s
