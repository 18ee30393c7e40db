"""The counts behind an incident. They add up second by second, so an incident may outlive the window."""

from collections.abc import Iterator, Sequence
from typing import Final

import msgspec

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose import phases
from kvwatch.incidents.causes import Cause
from kvwatch.incidents.facts import Finding, ResourceChange
from kvwatch.incidents.incident import Incident
from kvwatch.incidents.second_counts import Example
from kvwatch.incidents.symptoms import FAILED, LEVELS_MS, TIMED_OUT, Symptom
from kvwatch.incidents.timeline import Second, add, ranked
from kvwatch.incidents.verdict import holds

MAX_EXAMPLES: Final = 5
MAX_PARTIES: Final = 4096
_CLEAR_SHARE: Final = 0.8
_MIN_PILE: Final = 3
_PILE_SHARE: Final = 0.25
_STATUSES_SHOWN: Final = 3
_ROLES: Final = {"meta": "master", "data": "data"}


class Evidence(msgspec.Struct):
    """Down to `failed`, it counts all slow requests from `level` up; below that, those that waited on the party."""

    level: int
    requests: int = 0
    usual: float = 0
    milder: int = 0  # slow, but under the level
    slow: int = 0
    rivals: dict[str, int] = {}
    failed: int = 0
    suspected: int = 0
    phases: dict[str, int] = {}
    roles: dict[str, int] = {}
    notes: dict[str, int] = {}
    statuses: dict[int, int] = {}
    deadlines_us: dict[int, int] = {}
    clients: set[str] = set()
    senders: set[str] = set()
    examples: list[Example] = []

    def count(self, seconds: Sequence[Second], cause: Cause, others: Sequence[Cause], usual_share: float) -> None:
        for second in seconds:
            if cause.first_s <= second.at_s <= cause.last_s:
                self.requests += second.requests
                self.usual += second.requests * usual_share
                for mark, count in _marks(second, cause, others):
                    self._count_mark(mark, count, cause)
                self.examples += [
                    example
                    for example, suspects in second.examples
                    if example[0] >= self.level
                    and not _of_another(second.at_s, suspects, cause, others)
                    and (not cause.party or holds(cause.party, suspects))
                ]
        self.examples = sorted(set(self.examples), reverse=True)[:MAX_EXAMPLES]

    def _count_mark(self, mark: Symptom, count: int, cause: Cause) -> None:
        if mark.level < self.level:
            self.milder += count
            return
        self.slow += count
        if mark.level == FAILED:
            self.failed += count
            if mark.status in self.statuses or len(self.statuses) < MAX_PARTIES:
                add(self.statuses, mark.status, count)
        if holds(cause.party, mark.suspects):
            self.suspected += count
            add(self.roles, _role(cause.party[0], mark), count)
        else:
            for rival in mark.suspects:
                if rival in self.rivals or len(self.rivals) < MAX_PARTIES:
                    add(self.rivals, rival, count)
            if cause.party:
                return
        add(self.phases, mark.phase, count)
        for note in mark.notes:
            add(self.notes, note, count)
        if mark.deadline_us:
            add(self.deadlines_us, mark.deadline_us, count)
        if mark.client and len(self.clients) < MAX_PARTIES:
            self.clients.add(mark.client)
        if cause.party and mark.broken_path[1:] == cause.party and len(self.senders) < MAX_PARTIES:
            self.senders.add(mark.broken_path[0])

    def incident(self, key: str, cause: Cause, resources: list[ResourceChange]) -> Incident:
        culprit = cause.party[0] if len(cause.party) == 1 else None
        return Incident(
            key=key,
            start_us=cause.first_s * SECOND_US,
            end_us=(cause.last_s + 1) * SECOND_US,
            open=True,
            phase=ranked(self.phases)[0][0] if self.phases else phases.UNOBSERVED,
            culprit=culprit,
            suspects=list(cause.party),
            role=_main_role(self.roles) if culprit else None,
            basis=cause.basis,
            requests=self.requests,
            slow_requests=self.slow,
            over_us=LEVELS_MS[self.level] * 1000 if self.milder and self.level < FAILED else None,
            failed_requests=self.failed,
            usual_requests=round(self.usual),
            suspected_requests=self.suspected,
            runner_up_requests=max(self.rivals.values(), default=0),
            senders=len(self.senders),
            clients=len(self.clients),
            examples=list(dict.fromkeys(trace_id for _, _, trace_id in self.examples)),
            findings=self._findings(),
            resources=resources,
        )

    def _findings(self) -> list[Finding]:
        found = [Finding("status", count, status=status) for status, count in ranked(self.statuses) if status]
        found = found[:_STATUSES_SHOWN]
        # Inner calls give up shortly before the caller's deadline, so of several piles the latest is the one.
        enough = max(_MIN_PILE, _PILE_SHARE * self.notes.get(TIMED_OUT, 0))
        piles = [deadline_us for deadline_us, count in self.deadlines_us.items() if count >= enough]
        if piles:
            found.append(Finding("deadline", self.deadlines_us[max(piles)], deadline_us=max(piles)))
        return found + [Finding(note, count) for note, count in ranked(self.notes) if note != TIMED_OUT]


def widest_level(seconds: Sequence[Second], cause: Cause, others: Sequence[Cause]) -> int:
    """The lowest level at which the party still stands out, so that an incident counts all that is clearly its own."""
    own, total = [0] * (FAILED + 1), [0] * (FAILED + 1)
    for second in seconds:
        if cause.party and cause.first_s <= second.at_s <= cause.last_s:
            for mark, count in _marks(second, cause, others):
                total[mark.level] += count
                own[mark.level] += count * holds(cause.party, mark.suspects)
    widest = cause.level
    for level in reversed(range(cause.level)):
        if own[level] and sum(own[level:]) >= _CLEAR_SHARE * sum(total[level:]):
            widest = level
    return widest


def _marks(second: Second, cause: Cause, others: Sequence[Cause]) -> Iterator[tuple[Symptom, int]]:
    return (item for item in second.marks.items() if not _of_another(second.at_s, item[0].suspects, cause, others))


def _of_another(at_s: int, suspects: tuple[str, ...], cause: Cause, others: Sequence[Cause]) -> bool:
    return not holds(cause.party, suspects) and any(
        each.covers(at_s) and holds(each.party, suspects) for each in others
    )


def _role(node: str, mark: Symptom) -> str:
    phase = phases.PHASE_BY_NAME.get(mark.phase)
    hop = phase.hop if phase else ""
    if node == mark.client and (node != mark.entry or mark.phase.startswith("client_")):
        return "client"
    if not hop or (node == mark.entry and len(mark.suspects) == 2):
        return "entry"
    return _ROLES[hop]


def _main_role(roles: dict[str, int]) -> str | None:
    """None if no role has half."""
    role, count = ranked(roles)[0] if roles else (None, 0)
    return role if count * 2 >= sum(roles.values()) else None
