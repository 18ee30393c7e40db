"""Gathers the changes of all pods on one clock. Signs of life may come in any order, and revise what was told."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Final

import msgspec
from msgspec.structs import replace

from kvwatch.base.stamps import SECOND_US
from kvwatch.changes.change import Change, ChangeKind
from kvwatch.changes.of_loads import Load, LoadWatch
from kvwatch.changes.of_workers import changes_of
from kvwatch.diagnose.directory import Directory
from kvwatch.logs import life_marks as marks
from kvwatch.stats.lives import Lives

_MEMBERSHIP: Final = {marks.JOINED: ChangeKind.JOINED, marks.LEFT: ChangeKind.LEFT}
_SAME_EVENT_US: Final = 30 * SECOND_US  # every worker logs a change of membership
_REVISED: Final = (ChangeKind.DIED, ChangeKind.SERVING, ChangeKind.STOPPED, ChangeKind.START_FAILED)
_EDGE_US: Final = 60 * SECOND_US  # near the oldest sign that is held, what came before it is missing
_AT: Final = attrgetter("at_us")


class Timeline(msgspec.Struct):
    """The newest `max_changes` changes, each under a key that stays the same. Its fields are its saved state."""

    max_changes: int
    by_key: dict[str, Change] = {}
    loads: LoadWatch = msgspec.field(default_factory=LoadWatch)
    news: dict[str, Change | None] = {}  # for the caller to take away; None takes a change back
    newest_us: int = 0  # the time of the latest sign of life
    dropped: int = 0

    def in_order(self) -> list[Change]:
        return sorted(self.by_key.values(), key=lambda each: (each.at_us, each.pod, each.kind))

    def observe_loads(self, at_s: int, loads: dict[str, Load]) -> None:
        """Seconds come whole, and in order."""
        self._add_all(self.loads.observe(at_s, loads))

    def finish(self) -> None:
        self._add_all(self.loads.finish())

    def update(self, lives: Lives, directory: Directory, ended_us: Mapping[str, list[int]]) -> None:
        """Looks at the pods that have new signs. `ended_us` tells, by pod, when calls to it began to find it gone."""
        newest_us, members = 0, []
        revisable: dict[str, list[str]] = {}
        for key, change in self.by_key.items():
            if change.kind in _REVISED:
                revisable.setdefault(change.pod, []).append(key)
        for pod in sorted(lives.take_touched() | ended_us.keys()):
            signs, ahead_us = lives.signs_of(pod), lives.ahead_s(pod) * SECOND_US
            beats_us = [round(sign.at_s * SECOND_US) - ahead_us for sign in signs if sign.mark in ("", marks.MISSED)]
            found = dict(_own_changes(pod, lives, ended_us.get(pod, [])))
            for key in revisable.get(pod, []) if beats_us else []:
                is_dated = self.by_key[key].kind is ChangeKind.DIED and not lives.is_heard_after(
                    pod, self.by_key[key].at_us
                )
                if key not in found and self.by_key[key].at_us > beats_us[0] + _EDGE_US and not is_dated:
                    del self.by_key[key]
                    self.news[key] = None
            for key, change in found.items():
                known = self.by_key.get(key)
                if change.kind is not ChangeKind.DIED or known is None or known.at_us < change.at_us:
                    self._put(key, change)
            newest_us = max([newest_us, *beats_us[-1:]])
            members += [
                Change(round(sign.at_s * SECOND_US) - ahead_us, _MEMBERSHIP[sign.mark], sign.detail)
                for sign in signs
                if sign.mark in _MEMBERSHIP
            ]
        self.newest_us = newest_us or self.newest_us
        self._add_members(members, directory)
        self._trim()

    def _add_members(self, members: list[Change], directory: Directory) -> None:
        """A worker that stops also leaves, which is no further news."""
        told_us: dict[tuple[str, ChangeKind], list[int]] = {}
        for change in self.in_order() if members else []:
            kind = ChangeKind.LEFT if change.kind is ChangeKind.STOPPED else change.kind
            told_us.setdefault((directory.name(change.pod), kind), []).append(change.at_us)
        for change in sorted(members, key=_AT):
            pod = directory.name(change.pod)
            times_us = told_us.setdefault((pod, change.kind), [])
            at = bisect_left(times_us, change.at_us - _SAME_EVENT_US)
            if at == len(times_us) or times_us[at] > change.at_us + _SAME_EVENT_US:
                times_us.insert(at, change.at_us)
                self._put(_key(change), replace(change, pod=pod))

    def _add_all(self, changes: Iterable[Change]) -> None:
        for change in changes:
            self._put(_key(change), change)
        self._trim()

    def _put(self, key: str, change: Change) -> None:
        if self.by_key.get(key) != change:
            self.by_key[key] = self.news[key] = change

    def _trim(self) -> None:
        if len(self.by_key) > self.max_changes:
            newest = sorted(self.by_key.items(), key=lambda item: item[1].at_us)[self.max_changes // 10 :]
            kept = dict(newest[-self.max_changes :])
            self.dropped += len(self.by_key) - len(kept)
            self.by_key = kept
            self.news = dict(list(self.news.items())[-self.max_changes :])


def _key(change: Change) -> str:
    return f"{change.at_us} {change.kind} {change.pod}"


def _own_changes(pod: str, lives: Lives, ended_us: list[int]) -> Iterator[tuple[str, Change]]:
    """A killed worker loses its last lines. It died after its last heartbeat, and its callers show when."""
    absences, ahead_us = lives.absences_of(pod), lives.ahead_s(pod) * SECOND_US
    interval_us = round(lives.interval_s(pod) * SECOND_US) + 2 * SECOND_US

    def noticed_us(last_sign_us: int) -> list[int]:
        return [at_us for at_us in ended_us if -SECOND_US < at_us - (last_sign_us - ahead_us) <= interval_us]

    # That a log ends proves no death, unless its daemon or its callers miss the worker.
    absences = [
        each._replace(missed_s=each.start_s) if noticed_us(round(each.start_s * SECOND_US)) else each
        for each in absences
    ]
    for change in changes_of(pod, lives.signs_of(pod), absences):
        noticed = noticed_us(change.at_us) if change.kind is ChangeKind.DIED else []
        yield _key(change), replace(change, at_us=max([change.at_us - ahead_us, *sorted(noticed)[:1]]))
