"""Incidents of a stream whose requests come out of order. Time arrives as an argument.

A second is *settled* when it is complete, and the judge then takes it once, as it would offline. Requests that come
after that are counted as `late` and left out. So that an alert need not wait for this, the judge is also asked every
few seconds what it would say of all that has arrived.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from math import inf
from typing import Final, NamedTuple

import msgspec

from kvwatch.base.envelope import seal, unseal
from kvwatch.base.stamps import SECOND_US
from kvwatch.changes.rollouts import Rollout, rollout_at
from kvwatch.changes.timeline import Timeline
from kvwatch.diagnose.directory import Directory
from kvwatch.incidents.board import Board, IncidentChange, overlap
from kvwatch.incidents.counts_format import decode_counts, encode_counts
from kvwatch.incidents.early import EarlySeconds
from kvwatch.incidents.episodes import CALM_S, NOBODY
from kvwatch.incidents.incident import Incident
from kvwatch.incidents.judge import CLOSE_AFTER_S, LEAP_S, WINDOW_S, Judge
from kvwatch.incidents.nearby_changes import with_changes
from kvwatch.incidents.resource_changes import ResourceHistory
from kvwatch.incidents.second_counts import CellKey, SecondCounts
from kvwatch.incidents.seconds import corrected_s, seconds_of
from kvwatch.incidents.symptoms import FAILED
from kvwatch.incidents.verdicts import Verdict, VerdictKind, verdicts_of
from kvwatch.incidents.waiting import WaitingCounts
from kvwatch.logs.event import Process
from kvwatch.logs.life_marks import is_mark
from kvwatch.logs.resources import ResourceSample, resource_samples
from kvwatch.stats.life import LifeSign
from kvwatch.stats.lives import Lives

STATE_VERSION: Final = 1
MAX_WAITING_BYTES: Final = 128 << 20
MAX_PODS: Final = 256
MAX_SAMPLES_PER_POD: Final = 360  # an hour, at the datasystem's default interval
MAX_WATCHED_PODS: Final = 4096  # for signs of life, which take far less room than whole samples
MAX_SIGNS_PER_POD: Final = 120
MAX_CHANGES: Final = 5000
TRAFFIC_S: Final = 3600
SAMPLE_EXPIRY_S: Final = 300
MIN_GAUGED_S: Final = 60
TTL_MARGIN_S: Final = 15  # a request may reach the judge this long after its trace's TTL
SET_BACK_S: Final = 300  # when all requests come this late, the clocks were set back
_EARLY_EVERY_S: Final = 2
_EARLY_SYMPTOMS_PER_S: Final = 10_000  # with more of them to look at, it judges early less often


class SecondTotals(NamedTuple):
    """The requests that ended in one second on the shared clock. One that failed is not counted as slow too."""

    at_s: int
    requests: int
    slow: int
    failed: int


class _SavedIncidents(msgspec.Struct):
    """What a checkpoint holds of `LiveIncidents`."""

    judge: Judge = msgspec.field(name="detector")
    waiting: bytes = b""
    recent: list[Incident] = []
    signs: dict[str, list[LifeSign]] = msgspec.field(default_factory=dict, name="beats")
    open: list[Incident] | None = None  # None means those of the judge
    early: bytes = b""
    timeline: Timeline | None = None
    were_gone: set[str] = set()


class LiveIncidents:
    """Holds counts in `waiting` until their second is complete, and then gives them to the judge."""

    def __init__(self, wait_s: float = 75, max_bytes: int = MAX_WAITING_BYTES) -> None:
        """`wait_s` is how far out of order requests may come."""
        self._waiting = WaitingCounts(wait_s, max_bytes)
        self.dropped = self._waiting.dropped
        self.traffic: deque[SecondTotals] = deque(maxlen=TRAFFIC_S)  # the latest seconds that were judged
        self._wait_s = wait_s
        self.early = EarlySeconds(max_bytes // 4)
        self.lives = Lives(MAX_WATCHED_PODS, MAX_SIGNS_PER_POD)
        self.timeline = Timeline(MAX_CHANGES)
        self.rollout: tuple[Rollout, int] | None = None  # the one under way, with the requests that have failed since
        self._judge = Judge()
        self._board = Board()
        self._resources = ResourceHistory(self.lives, MAX_PODS, MAX_SAMPLES_PER_POD)
        self._early_due_s = -inf
        self._judged_on: object = None  # what had arrived at the last early look
        self._newest_s = 0
        self._far_off: set[str] = set()  # pods, by their clocks
        self._were_gone: set[str] = set()  # keys
        self._latest: dict[str, tuple[ResourceSample, float | None]] = {}  # with the time when it was noticed
        self._fed_at_s: float | None = None
        self._idle = False
        self._now_s = 0.0
        self._opened_at_s: dict[str, float] = {}  # by key, for those that opened under MIN_GAUGED_S ago

    @property
    def waiting(self) -> SecondCounts:
        """The caller shows it each request."""
        return self._waiting.counts

    @property
    def open(self) -> list[Incident]:
        return list(self._board.open.values())

    @property
    def recent(self) -> list[Incident]:
        return list(self._board.recent)

    @property
    def gauged(self) -> list[Incident]:
        """The open ones, and those that opened too lately to have been scraped.

        Logs reach the disk half a minute at a time, so a short incident can open and close in the same instant.
        """
        return self.open + [incident for incident in self._board.recent if incident.key in self._opened_at_s]

    @property
    def verdicts(self) -> list[Verdict]:
        """When a worker that was gone is back, its verdict ends. It does not go on as a second one, "at fault"."""
        found = list(verdicts_of(self.gauged, self.open + self.recent, self.lives, self._newest_s))
        return [each for each in found if each.kind is VerdictKind.GONE or each.incident.key not in self._were_gone]

    @property
    def newest_us(self) -> int:
        """The newest time in the logs."""
        return max(self._newest_s * SECOND_US, self.timeline.newest_us)

    @property
    def resources(self) -> list[ResourceSample]:
        return [sample for pod in self._resources.by_pod for sample in self._resources.samples_of(pod)]

    @property
    def latest_resources(self) -> list[ResourceSample]:
        return [sample for sample, _ in self._latest.values()]

    def merge(self, counts: SecondCounts) -> None:
        self._waiting.merge(counts)

    def add_resources(self, records: list[tuple[Process, int, str]]) -> None:
        self.lives.add_records(record for record in records if is_mark(record[2]))
        self.add_samples(resource_samples(records))

    def add_samples(self, samples: list[ResourceSample]) -> None:
        self.lives.add_samples(samples)
        self._resources.add(samples)
        self._latest |= {sample.pod: (sample, None) for sample in samples if sample.has_values}
        self._latest = {pod: each for pod, each in self._latest.items() if pod in self._resources.by_pod}

    def advance(
        self, now_s: float, offsets_us: Mapping[str, int], directory: Directory, complete_us: int | None = None
    ) -> list[IncidentChange]:
        """`complete_us`, if known, is a time on the shared clock before which every request has been given."""
        self._tidy(now_s)
        self.lives.offsets_us = offsets_us
        idle_s = now_s - self._fed_at_s if self._fed_at_s is not None else 0
        times = self._waiting.without_strays(offsets_us, self._judge.complete_s, now_s - self._wait_s)
        closed = []
        behind_s = self._judge.complete_s - min(times.values(), default=self._judge.complete_s)
        leapt_back = bool(times) and self._judge.complete_s - max(times.values()) > LEAP_S
        if leapt_back or (idle_s >= self._wait_s and behind_s > SET_BACK_S):
            closed += self._judge.finish(self._resources)
            self._judge.rewind()
        times = self._waiting.without_late(times, self._judge.complete_s)
        complete_s = self._waiting.ripe_before_s(times, now_s) if complete_us is None else complete_us // SECOND_US
        if complete_s > (latest_s := max(times.values(), default=self._judge.complete_s - 1)) + LEAP_S:
            complete_s = latest_s + 1  # the promise came from a stray
        ripe = [key for key, at_s in times.items() if at_s < complete_s]
        closed += self._feed(ripe, directory)
        if ripe or self._fed_at_s is None:
            self._fed_at_s, self._idle = now_s, False
        elif not times and not self._idle and idle_s >= CLOSE_AFTER_S + (0 if complete_us is None else self._wait_s):
            self._idle = True  # the logs have stopped, and log time with them
            closed += self._judge.finish(self._resources)
        closed += self._judge.advance(complete_s, self._resources)
        unripe = [key for key, at_s in times.items() if at_s >= complete_s]
        changes = self._tell(closed, unripe, directory)
        gone = {each.incident.key for each in self.verdicts if each.kind is VerdictKind.GONE}
        self._were_gone = gone | self._were_gone & {each.key for each in self.gauged}
        self._follow_rollout()
        return changes

    def finish(self, offsets_us: Mapping[str, int], directory: Directory) -> list[IncidentChange]:
        """Judges all that waits, and closes every incident but those of workers that are still missed."""
        self.lives.offsets_us = offsets_us
        judged_s = self._judge.complete_s
        times = self._waiting.without_late(self._waiting.without_strays(offsets_us, judged_s, inf), judged_s)
        closed = self._feed(times, directory) + self._judge.finish(self._resources)
        self._idle, self._early_due_s = True, -inf
        self.timeline.finish()
        return self._tell(closed, [], directory)

    def dump(self) -> bytes:
        """Of resource.log, only the signs of life are saved, and not its figures."""
        waiting, early = encode_counts(self.waiting), encode_counts(self.early.by_agents)
        saved = _SavedIncidents(
            self._judge, waiting, self.recent, self.lives.save(), self.open, early, self.timeline, self._were_gone
        )
        return seal(STATE_VERSION, saved)

    def load(self, data: bytes) -> None:
        """Raises ValueError, and changes nothing, if `data` is damaged or of another version."""
        saved = unseal(STATE_VERSION, data, _SavedIncidents)
        waiting, early = decode_counts(saved.waiting), decode_counts(saved.early) if saved.early else SecondCounts()
        self.merge(waiting)
        self.early.add(early)
        self._judge, self.timeline, self._were_gone = saved.judge, saved.timeline or self.timeline, saved.were_gone
        self.lives.restore(saved.signs)
        self._board.recent.extend(saved.recent)
        self._board.open = {each.key: each for each in (saved.judge.open if saved.open is None else saved.open)}

    def _tell(self, closed: list[Incident], unripe: list[CellKey], directory: Directory) -> list[IncidentChange]:
        arrived = self._judge.complete_s, self.waiting.size_bytes, self.early.by_agents.size_bytes, self.lives.changes
        is_due = self._now_s >= self._early_due_s and (arrived, self._idle) != self._judged_on
        far_off = {pod for pod, offset_us in self.lives.offsets_us.items() if abs(offset_us) > CALM_S * SECOND_US}
        clocks_moved, self._far_off = not far_off <= self._far_off, far_off
        if not (closed or is_due or clocks_moved):
            return []
        self._judged_on = arrived, self._idle
        missed = dict(self.lives.missed())
        current = self._foresee(unripe, directory, [int(each.missed_s) + 1 for each in missed.values()])
        found = with_changes(closed + current, self.timeline, self.lives, directory)
        closed, current = found[: len(closed)], found[len(closed) :]
        changes = list(self._board.settle(closed, missed))
        settled_before_us = inf if self._idle else (self._judge.complete_s - WINDOW_S) * SECOND_US
        changes += self._board.show(current, settled_before_us, clocks_moved)
        self._opened_at_s |= {change.incident.key: self._now_s for change in changes if change.kind == "opened"}
        return changes

    def _foresee(self, unripe: list[CellKey], directory: Directory, missed_s: list[int]) -> list[Incident]:
        """The incidents that are open, by all that has arrived. One that names nobody can wait until it is settled."""
        judge, offsets_us, cells = self._judge, self.lives.offsets_us, {key: self.waiting.cells[key] for key in unripe}
        self.early.forget_before(2**62 if self._idle else judge.complete_s, offsets_us)
        self._newest_s = max([judge.complete_s, *missed_s, *[corrected_s(key, offsets_us) + 1 for key in cells]])
        self._early_due_s = self._now_s + _EARLY_EVERY_S
        can_compare = len({entry for cell in cells.values() for entry in cell.entries}) > 1 or self.early.by_agents
        seconds = self.early.seconds(cells, offsets_us, directory) if can_compare or missed_s else None
        if seconds is None:
            return judge.open
        seconds = [second for second in seconds if second.at_s < self._newest_s + WINDOW_S]
        self._early_due_s += sum(len(second.symptoms) for second in judge.window + seconds) / _EARLY_SYMPTOMS_PER_S
        found = judge.foresee(seconds, max([self._newest_s, *[each.at_s + 1 for each in seconds]]), self._resources)
        # Only one node sees the link between a client and its worker, so nothing in the others' logs can check it yet.
        clients = {client for second in seconds for client in second.clients.keys() - second.callers.keys()}
        named = [each for each in found if each.culprit or (each.suspects and clients.isdisjoint(each.suspects))]
        return [
            each
            for each in found
            if each in named
            or any(overlap(each, settled) and each.subject in (NOBODY, settled.subject) for settled in judge.open)
        ]

    def _follow_rollout(self) -> None:
        """Its failures never fall, as they would for a moment when a joiner's counts replace those of the agents."""
        rollout, earlier = rollout_at(self.newest_us, self.timeline.in_order()), self.rollout
        if rollout is None:
            self.rollout = None
            return
        start_s = rollout.start_us // SECOND_US
        failed = sum(each.failed for each in self.traffic if each.at_s >= start_s) + sum(
            requests
            for key, cell in (*self.waiting.cells.items(), *self.early.by_agents.cells.items())
            for symptom, (requests, _) in cell.symptoms.items()
            if symptom.level == FAILED and corrected_s(key, self.lives.offsets_us) >= start_s
        )
        self.rollout = rollout, max(failed, earlier[1] if earlier and earlier[0].start_us == rollout.start_us else 0)

    def _tidy(self, now_s: float) -> None:
        self._now_s = now_s
        self._opened_at_s = {key: at_s for key, at_s in self._opened_at_s.items() if now_s - at_s < MIN_GAUGED_S}
        self._waiting.tidy(now_s)
        self._latest = {
            pod: (sample, now_s if seen_s is None else seen_s)
            for pod, (sample, seen_s) in self._latest.items()
            if seen_s is None or now_s - seen_s < SAMPLE_EXPIRY_S
        }

    def _feed(self, keys: Iterable[CellKey], directory: Directory) -> list[Incident]:
        cells = {key: self.waiting.take(key) for key in keys}
        seconds = list(seconds_of(cells, self.lives.offsets_us, directory))
        for second in seconds:
            self.timeline.observe_loads(second.at_s, second.loads)
            failed = second.troubled(FAILED)
            self.traffic.append(SecondTotals(second.at_s, second.requests, second.troubled() - failed, failed))
        return self._judge.feed(seconds, self._resources)
