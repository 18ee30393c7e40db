"""What this node can say about the workers that it calls. Prometheus pools it, and names the node at fault.

One worker's logs cannot name a culprit, and a stalled worker's own logs look the healthiest. Its callers are the
*witnesses*. For the last `WINDOW_S` seconds, each witness exports how often it called a peer, and how many of its slow
and failed requests suspected that peer. It lists only the few peers that stand out, so the number of series grows with
the number of nodes and not with its square.
"""

from collections import deque
from math import log
from typing import Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose import phases
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import ERROR, Request
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.incidents.symptoms import symptom_of
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings

# Nodes write their logs out every 30 s, each at its own moment. The window holds a short fault on all of them at once.
WINDOW_S: Final = 90
# A request counts at each level that it reaches, as a multiple of `--slow`. A fault that is lost among the many
# requests just over the limit stands out among the few that are far over it.
LEVELS: Final = (1, 4, 16, 256)
# Suspicions are also counted by period of log time, so that a short fault is neither thinned out by the calm around it
# nor mixed with the next fault. Periods last two steps and overlap. Their numbers repeat, in a cycle that divides a
# quarter of an hour, so that nodes in different time zones agree.
STEP_S: Final = 10
STEPS_PER_CYCLE: Final = 15
WHOLE_WINDOW: Final = "all"  # in place of a period's number
MAX_LISTED_PEERS: Final = 8
MAX_WITNESSES: Final = 16  # workers, or clients that read directly, in the logs of one daemon
MAX_CALLED_PEERS: Final = 4096  # of one witness

_SLICE_S: Final = 5
_LEVEL_OF_A_FAILURE: Final = 16  # the last level is for requests that hung
_LEAST_FACTOR: Final = 2  # a peer that is only a little slower than the others is not listed, however sure that is
_FEW_SUSPECTS: Final = 3  # with no more at a level, each is listed even for one request


def step_of(at_us: int) -> int:
    return at_us // (STEP_S * SECOND_US) % STEPS_PER_CYCLE


def periods_of(step: int) -> tuple[str, str, str]:
    """The values of the label `period` under which something at that step counts."""
    return WHOLE_WINDOW, str(step), str((step + 1) % STEPS_PER_CYCLE)


class Calls:
    """The calls from one witness to one peer, or to all its peers. Times are on the witness's clock."""

    def __init__(self) -> None:
        self.count = 0
        self.count_by_step = [0] * STEPS_PER_CYCLE
        self.suspected: dict[tuple[int, int], int] = {}  # by level and step
        self.answered_us = 0  # the end of the last healthy request
        self.failing_from_us = 0  # the start of the first failed request that suspected the peer
        self.failing_until_us = 0  # the end of the last one

    def add(self, other: "Calls") -> None:
        self.count += other.count
        for step, count in enumerate(other.count_by_step):
            self.count_by_step[step] += count
        for key, suspected in other.suspected.items():
            self.suspected[key] = self.suspected.get(key, 0) + suspected
        self.answered_us = max(self.answered_us, other.answered_us)
        if other.failing_until_us:
            self.add_failure(other.failing_from_us, other.failing_until_us)

    def add_calls(self, end_us: int, count: int = 1) -> None:
        self.count += count
        self.count_by_step[step_of(end_us)] += count

    def add_suspicion(self, multiple: int, end_us: int, requests: int = 1) -> None:
        """For requests that took `multiple` times `--slow`."""
        step = step_of(end_us)
        for level in LEVELS:
            if level <= multiple:
                self.suspected[level, step] = self.suspected.get((level, step), 0) + requests

    def by_level_and_period(self) -> dict[tuple[str, str], int]:
        counts: dict[tuple[str, str], int] = {}
        for (level, step), suspected in self.suspected.items():
            for period in periods_of(step):
                counts[str(level), period] = counts.get((str(level), period), 0) + suspected
        return counts

    def add_failure(self, from_us: int, until_us: int) -> None:
        self.failing_from_us = min(self.failing_from_us or from_us, from_us)
        self.failing_until_us = max(self.failing_until_us, until_us)

    def unanswered_us(self) -> int:
        """For how long requests through the peer have failed, with no healthy one among them."""
        return max(0, self.failing_until_us - max(self.failing_from_us, self.answered_us))


_CallsByPeer = dict[str, Calls]


class Testimony:
    """Counts calls and suspicions by witness and peer, over a window that slides in steps of a few seconds.

    The window is by the time at which requests are counted, so the clocks of the logs do not matter.
    """

    def __init__(self, directory: Directory, slow: SlowLimits) -> None:
        self._directory: Final = directory
        self._slow: Final = slow
        self._current: dict[str, _CallsByPeer] = {}  # by the witness's pod
        self._current_from_s = 0.0
        self._earlier: Final[deque[tuple[float, dict[str, _CallsByPeer]]]] = deque()  # each with the time of its end

    def add(self, diagnoses: list[Diagnosis]) -> None:
        for diagnosis in diagnoses:
            for request in diagnosis.requests:
                if request.peers or request.suspects:
                    self._add_request(request)

    def advance(self, now_s: float) -> None:
        if now_s - self._current_from_s >= _SLICE_S:
            self._earlier.append((now_s, self._current))
            self._current, self._current_from_s = {}, now_s
        while self._earlier and now_s - self._earlier[0][0] >= WINDOW_S:
            self._earlier.popleft()

    def add_readings(self, readings: Readings) -> None:
        for witness, by_peer in self._whole_window().items():
            add_testimony(readings, witness, by_peer)

    def _add_request(self, request: Request) -> None:
        if request.node is None and not request.peers:
            return  # an SDK's logs alone cannot tell its worker from the peers that the worker waits on
        witness = request.node or request.client or ""
        by_peer = self._current.get(witness)
        if by_peer is None:
            if len(self._current) >= MAX_WITNESSES:
                return
            by_peer = self._current[witness] = {}
        troubled = request.troubled
        for peer in request.peers:
            calls = _calls_to(by_peer, peer)
            calls.add_calls(request.end_us)
            if not troubled and request.end_us > calls.answered_us:
                calls.answered_us = request.end_us
        if troubled and not _is_hearsay(request):
            self._add_suspicion(request, by_peer)

    def _add_suspicion(self, request: Request, by_peer: _CallsByPeer) -> None:
        symptom = symptom_of(request)
        failed = request.outcome == ERROR
        multiple = max(
            request.total_us // max(1, self._slow.of(request.op, request.keys)), _LEVEL_OF_A_FAILURE if failed else 1
        )
        for suspect in symptom.suspects if symptom is not None else ():
            if peer := self._directory.address(suspect):
                calls = _calls_to(by_peer, peer)
                if peer not in request.peers:
                    calls.add_calls(request.end_us)
                calls.add_suspicion(multiple, request.end_us)
                if failed:
                    calls.add_failure(request.end_us - request.total_us, request.end_us)

    def _whole_window(self) -> dict[str, _CallsByPeer]:
        """By the witness's address, or its pod if it has none. A worker is no witness in its own case."""
        window: dict[str, _CallsByPeer] = {}
        for by_witness in [self._current, *[each for _, each in reversed(self._earlier)]]:
            for pod, by_peer in by_witness.items():
                witness = self._directory.address(pod) or pod
                if witness in window or len(window) < MAX_WITNESSES:
                    sums = window.setdefault(witness, {})
                    for peer, calls in by_peer.items():
                        if peer != witness:
                            _calls_to(sums, peer).add(calls)
        return window


def _is_hearsay(request: Request) -> bool:
    """Whether the suspects of a slow request may only have been near the cause.

    That is so if its lines do not show who held it up. The master of a new key seldom waits on others, so it counts.
    """
    in_master = request.blamed_phase in (phases.META_PROCESS, phases.META_RPC)
    first_write = in_master and any(bar.label.startswith("CreateMeta") for bar in request.bars)
    return request.uncertain and request.outcome != ERROR and not first_write


def _calls_to(by_peer: _CallsByPeer, peer: str) -> Calls:
    """Calls to peers past the limit go uncounted."""
    calls = by_peer.get(peer)
    if calls is None:
        calls = Calls()
        if len(by_peer) < MAX_CALLED_PEERS:
            by_peer[peer] = calls
    return calls


def add_testimony(readings: Readings, witness: str, by_peer: _CallsByPeer) -> None:
    """Adds one witness's totals, and its counts for the peers that are worth listing."""
    total = Calls()
    for calls in by_peer.values():
        total.add(calls)
    if not total.count:
        return
    for step, count in enumerate(total.count_by_step):
        for period in periods_of(step) if count else ():
            readings.add(catalogue.ALL_CALLS, count, witness, period)
    for (level, period), suspected in total.by_level_and_period().items():
        readings.add(catalogue.ALL_SUSPECTED, suspected, witness, level, period)
    for peer in _worth_listing(by_peer, total):
        calls = by_peer[peer]
        link = " ".join(sorted([witness, peer]))
        readings.add(catalogue.PEER_CALLS, calls.count, witness, peer)
        for (level, period), suspected in calls.by_level_and_period().items():
            readings.add(catalogue.PEER_SUSPECTED, suspected, witness, peer, link, level, period)
        if unanswered_us := calls.unanswered_us():
            readings.add(catalogue.PEER_UNANSWERED, unanswered_us / SECOND_US, witness, peer)


def _worth_listing(by_peer: _CallsByPeer, total: Calls) -> list[str]:
    """All peers of a small cluster. Of a large one, those that chance does not explain, the clearest first.

    To list the top eight in any case would fill Prometheus with series that each live for one window.
    """
    if not total.suspected:
        return []
    if len(by_peer) <= MAX_LISTED_PEERS:
        return list(by_peer)
    suspects: dict[tuple[str, str], dict[str, int]] = {}
    for peer, calls in by_peer.items():
        for key, suspected in calls.by_level_and_period().items():
            suspects.setdefault(key, {})[peer] = suspected
    scores: dict[str, float] = {}
    for (_, period), counts in suspects.items():
        all_suspected, is_whole = sum(counts.values()), period == WHOLE_WINDOW
        looks = len(by_peer) * (1 if is_whole else STEPS_PER_CYCLE)
        for peer, suspected in counts.items():
            count = by_peer[peer].count
            expected = count * (all_suspected - suspected + 1) / max(1, total.count - count)
            score = _surprise(suspected, expected)
            stands_out = score >= log(looks) and suspected >= _LEAST_FACTOR * expected
            if stands_out or (is_whole and len(counts) <= _FEW_SUSPECTS):
                scores[peer] = max(score, scores.get(peer, 0.0))
    return sorted(scores, key=lambda peer: -scores[peer])[:MAX_LISTED_PEERS]


def _surprise(seen: int, expected: float) -> float:
    """The Poisson log likelihood ratio. Chance reaches a score of ln(n) less than once in n looks."""
    return seen * log(seen / expected) - seen + expected if seen > expected > 0 else 0.0
