"""Diagnoses a joiner's closed traces, and keeps their slow and failed requests."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.base.errors import KvwatchError
from kvwatch.cluster.joiner.open_traces import Fragment
from kvwatch.cluster.protocol import fingerprint as fingerprint_of
from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.evidence import evidence_of
from kvwatch.diagnose.request import Request
from kvwatch.join.offsets import ClockOffsets
from kvwatch.live.drift_report import DriftReport
from kvwatch.logs.cut import CLOSED_EARLY
from kvwatch.logs.event import Event, readable
from kvwatch.logs.operations import SDK
from kvwatch.logs.parser import Parser
from kvwatch.store.reader import StoreReader
from kvwatch.store.recorder import Recorder
from kvwatch.store.schema import identity_of

MAX_REMEMBERED: Final = 200_000
_MAX_ASKED: Final = 10_000
_CLOCK_SAMPLES_PER_HEARTBEAT: Final = 100


class TraceFinisher:
    """Keeps and counts each slow or failed request once.

    A trace can close a second time: an agent repeats itself after a crash, or comes back after the TTL. Its kept lines
    are then joined with the new ones. If that shows more, the kept requests are rewritten, but not counted again.
    """

    def __init__(
        self, diagnoser: Diagnoser, recorder: Recorder, store: StoreReader, keep: Callable[[Request, bool], None]
    ) -> None:
        """`keep` stores a new request, and is told whether an agent has counted it. `recorder` only rewrites one."""
        self.kept = BoundedMap[int, None](MAX_REMEMBERED)  # the fingerprints of the latest traces with a kept request
        self.counted_by_agents = BoundedMap[int, None](_MAX_ASKED)  # those of the traces asked for as evidence
        self.revised = 0
        self._diagnoser = diagnoser
        self._recorder = recorder
        self._store = store
        self._keep = keep
        self._parser = Parser()
        self.drift = DriftReport(self._parser)  # a joiner may lack message rows that its agents have
        self._clocks = ClockOffsets()
        self._clock_samples = 0

    def close(self, fingerprint: int, fragments: list[Fragment], truncated: bool) -> None:
        """What was kept of this trace before must be committed."""
        for trace_id, by_text in _events_in(fragments, self._parser).items():
            if fingerprint not in self.kept:
                self._keep_new(fingerprint, self._troubled(list(by_text.values()), truncated))
            elif trace_id:
                self._revise(fingerprint, trace_id, by_text, truncated)

    def preview(self, trace_id: str, fragments: list[Fragment]) -> list[Request]:
        """The slow and failed requests of an open trace. It shares no state, so any thread may call it."""
        if not fragments or fingerprint_of(trace_id) in self.kept:
            return []
        by_id = _events_in(fragments, Parser())
        events = [event for each in by_id if readable(each) == trace_id for event in by_id[each].values()]
        directory = Directory()
        for address, pod in dict(self._diagnoser.directory.pods).items():
            directory.add(address, pod)
        directory.info_logs.update(dict(self._diagnoser.directory.info_logs))
        found = Diagnoser(self._diagnoser.slow, directory).diagnose(events, False).requests
        return [request for request in found if request.troubled]

    def take_clock_samples(self) -> list[tuple[str, str, list[int]]]:
        samples, self._clocks, self._clock_samples = self._clocks.samples, ClockOffsets(), 0
        return [(one, other, samples_us) for (one, other), samples_us in samples.items()]

    def _troubled(self, events: list[Event], truncated: bool) -> list[Request]:
        if self._clock_samples < _CLOCK_SAMPLES_PER_HEARTBEAT:
            self._clock_samples += 1
            self._clocks.learn(events)
        return [request for request in self._diagnoser.diagnose(events, truncated).requests if request.troubled]

    def _keep_new(self, fingerprint: int, requests: list[Request]) -> None:
        for request in requests:
            self._keep(request, fingerprint in self.counted_by_agents)
            self.kept[fingerprint] = None

    def _revise(self, fingerprint: int, trace_id: str, by_text: dict[str, Event], truncated: bool) -> None:
        earlier: dict[bytes, Request] = {}
        with suppress(KvwatchError):
            earlier = {identity_of(request): request for request in self._store.trace(readable(trace_id))}
        kept_lines = [event for request in earlier.values() for event in request.events]
        known = {event.text: event for event in kept_lines if not event.text.endswith(CLOSED_EARLY)}  # here is the rest
        if by_text.keys() <= known.keys():
            return
        if earlier:
            self.revised += 1
        for request in self._troubled(list((known | by_text).values()), truncated):
            before = earlier.pop(identity_of(request), None)
            if before is None:
                self._keep_new(fingerprint, [request])
            elif len(request.events) > len(known.keys() & {event.text for event in before.events}):
                self._recorder.withdraw(before)
                self._recorder.keep(request, evidence_of(request))
        for before in earlier.values():
            if before.side != SDK:  # its SDK's record has come, so it is no request of its own
                self._recorder.withdraw(before)


def _events_in(fragments: list[Fragment], parser: Parser) -> dict[str, dict[str, Event]]:
    """By trace id and text, so that a line that was shipped twice counts once."""
    by_id: defaultdict[str, dict[str, Event]] = defaultdict(dict)
    for fragment in fragments:
        for event in parser.parse(fragment.text().decode("latin-1"), keep_text=True):
            by_id[event.trace_id][event.text] = event
    parser.resources.clear()
    return by_id
