"""The one way from growing files to diagnosed traces. The daemon, `watch` and `traces --follow` all use it."""

from collections.abc import Callable, Iterator, Sequence

import structlog

from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.join.open_trace import OpenTrace
from kvwatch.live import checkpoint
from kvwatch.live.diagnosing import KnownPods, diagnose_closed, writers_of
from kvwatch.live.info_logs import InfoLogs
from kvwatch.live.reader import LiveReader
from kvwatch.logs.event import Event

log = structlog.get_logger()


class Pipeline:
    """A reader, a diagnoser, and what the one must tell the other. It takes the time as an argument.

    Scan the reader once and call `resume`. Then, for each sweep, call `learn` and `diagnose`.
    """

    def __init__(
        self,
        paths: list[str],
        diagnoser: Diagnoser,
        *,
        ttl_s: float,
        window_bytes: int,
        from_start: bool,
        saved: list[bytes] | None = None,
        excluded: frozenset[str] = frozenset(),
        worker_addresses: Sequence[str] = (),
    ) -> None:
        self._header = _header_of(saved)
        self.saved = saved if self._header else None  # the checkpoint, until `resume`
        self.attachments = self._header.attachments if self._header else {}
        self.reader = LiveReader(
            paths, ttl_s=ttl_s, window_bytes=window_bytes, from_start=from_start,
            saved=self._header.files if self._header else None, excluded=excluded,
        )  # fmt: skip
        self.reader.on_read = self._take_events
        self.on_read: Callable[[list[Event]], None] = lambda events: None  # is given the events of each block
        self.pods = KnownPods(diagnoser.directory, list(worker_addresses))
        self._info_logs = InfoLogs(self.reader, diagnoser.directory, ttl_s)
        self._diagnoser = diagnoser

    def resume(self, now_s: float) -> None:
        if self._header and self.saved:
            checkpoint.restore(self.reader, self._header, self.saved, now_s)
            log.info("resumed", open_traces=len(self.reader.window.traces))
        self.pods.restore(self.attachments)
        self._info_logs.restore(self.attachments)
        self._header, self.saved, self.attachments = None, None, {}
        self.pods.learn([], [])

    def learn(self, traces: list[OpenTrace], now_s: float) -> None:
        """Brings up to date what is known of the pods and their logs."""
        self.pods.learn(self.reader.processes(), traces)
        self.pods.offsets.forget_idle(now_s)
        self._info_logs.forget_lost(now_s)

    def diagnose(self, traces: list[OpenTrace]) -> list[Diagnosis]:
        return diagnose_closed(self._diagnoser, traces)

    def save(self, attachments: dict[str, bytes], with_text: bool) -> Iterator[bytes]:
        """The parts of a checkpoint."""
        return checkpoint.save(self.reader, self.pods.save() | self._info_logs.save() | attachments, with_text)

    def _take_events(self, events: list[Event], now_s: float) -> None:
        writers = writers_of(events)
        self.pods.hear_from(writers, now_s)
        self._info_logs.note_block(events[0].source, writers)
        self.on_read(events)


def _header_of(saved: list[bytes] | None) -> checkpoint.Header | None:
    try:
        return checkpoint.read_header(saved) if saved else None
    except ValueError as error:
        log.warning("checkpoint_unused", cause=str(error), effect="logs are followed as at a first start")
        return None
