"""Gathers the changes of all pods on one clock. Signs of life may come in any order, and revise what was told."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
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
_SAME_EVENT_US: Final = 30 * SECOND_US
_MEMBERS_AND_STOPS: Final = (ChangeKind.JOINED, ChangeKind.LEFT, ChangeKind.STOPPED)
_REVISED: Final = (ChangeKind.DIED, ChangeKind.SERVING, ChangeKind.STOPPED, ChangeKind.START_FAILED)
_EDGE_US: Final = 60 * SECOND_US  # near the oldest sign that is held, what came before it is missing


class Timeline(msgspec.Struct, dict=True):
    """The newest `max_changes` changes, each under a key that stays the same. Its fields are its saved state."""

    max_changes: int
    by_key: dict[str, Change] = {}
    loads: LoadWatch = msgspec.field(default_factory=LoadWatch)
    news: dict[str, Change | None] = {}  # for the caller to take away; None takes a change back
    newest_us: int = 0  # the time of the latest sign of life
    dropped: int = 0

    def in_order(self) -> list[Change]:
        """The same list until a change comes or goes. It is never altered, so any thread may read it."""
        return self._in_order

    def observe_loads(self, at_s: int, loads: dict[str, Load]) -> None:
        """Seconds come whole, and in order."""
        self._add_all(self.loads.observe(at_s, loads))

    def finish(self) -> None:
        self._add_all(self.loads.finish())

    def update(self, lives: Lives, directory: Directory, ended_us: Mapping[str, list[int]]) -> None:
        """Looks at the pods that have new signs. `ended_us` tells, by pod, when calls to it began to find it gone."""
        told: dict[str, dict[str, Change]] = {}
        for key, change in self.by_key.items():
            told.setdefault(change.pod, {})[key] = change
        newest_us, members = 0, []
        for pod in sorted(lives.take_touched() | ended_us.keys()):
            ahead_us = lives.ahead_s(pod) * SECOND_US
            signs = [(round(sign.at_s * SECOND_US) - ahead_us, sign) for sign in lives.signs_of(pod)]
            beats_us = [at_us for at_us, sign in signs if sign.mark in ("", marks.MISSED)]
            found = dict(_own_changes(pod, lives, ended_us.get(pod, [])))
            for key, change in told.get(pod, {}).items():
                # A death may be known only from calls that the judge has forgotten since.
                may_stand = change.kind is ChangeKind.DIED and not lives.is_heard_after(pod, change.at_us)
                is_in_view = change.kind in _REVISED and beats_us and change.at_us > beats_us[0] + _EDGE_US
                if key not in found and is_in_view and not may_stand:
                    self._put(key, None)
                elif key in found and change.kind is ChangeKind.DIED and found[key].at_us < change.at_us:
                    del found[key]
            for key, change in found.items():
                self._put(key, change)
            newest_us = max([newest_us, *beats_us[-1:]])
            members += [Change(at_us, _MEMBERSHIP[s.mark], s.detail) for at_us, s in signs if s.mark in _MEMBERSHIP]
        self.newest_us = newest_us or self.newest_us
        self._settle_members(members, directory)
        self._trim()

    @cached_property
    def _in_order(self) -> list[Change]:
        return sorted(self.by_key.values(), key=lambda each: (each.at_us, each.pod, each.kind))

    def _settle_members(self, members: list[Change], directory: Directory) -> None:
        """Every worker logs a change of membership, and the earliest stands. To leave after a stop is no news."""
        candidates = {_key(change): change for change in members} | {
            key: change for key, change in self.by_key.items() if change.kind in _MEMBERS_AND_STOPS
        }
        latest_us: dict[tuple[str, bool], int] = {}
        for key, change in sorted(candidates.items(), key=lambda item: item[1].at_us):
            pod, is_stop = directory.name(change.pod), change.kind is ChangeKind.STOPPED
            event = pod, change.kind is ChangeKind.JOINED
            if is_stop or change.at_us - latest_us.get(event, 0) > _SAME_EVENT_US:
                latest_us[event] = change.at_us
                self._put(key, change if is_stop else replace(change, pod=pod))
            else:
                self._put(key, None)

    def _add_all(self, changes: Iterable[Change]) -> None:
        for change in changes:
            self._put(_key(change), change)
        self._trim()

    def _put(self, key: str, change: Change | None) -> None:
        """None takes a change back."""
        if self.by_key.get(key) != change:
            if change is None:
                del self.by_key[key]
            else:
                self.by_key[key] = change
            self.news[key] = change
            vars(self).pop("_in_order", None)

    def _trim(self) -> None:
        if len(self.by_key) > self.max_changes:
            newest = sorted(self.by_key.items(), key=lambda item: item[1].at_us)[self.max_changes // 10 :]
            kept = dict(newest[-self.max_changes :])
            self.dropped += len(self.by_key) - len(kept)
            self.by_key = kept
            vars(self).pop("_in_order", None)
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
