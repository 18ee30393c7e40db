"""What an output of the daemon or of a joiner looks like.

To add an output, write a subclass of `Sink` in `kvwatch/serve/sinks/` and add it to `SINKS` in that package.
Both `kvwatch run` and `kvwatch join` then build it and call it.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from traceback import extract_tb
from typing import TypeVar

from kvwatch.base.own_log import log_internal_error
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.evidence import Evidence
from kvwatch.diagnose.request import Request
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.incidents.live import LiveIncidents
from kvwatch.join.open_trace import OpenTrace
from kvwatch.logs.event import Event, Process
from kvwatch.metrics.readings import Readings
from kvwatch.report.content import Caveats
from kvwatch.report.kept import KeptData
from kvwatch.serve.http import Routes
from kvwatch.serve.settings import Settings
from kvwatch.store.recorder import Recorder

_Item = TypeVar("_Item")


class InternalErrors:
    """Counts the bugs that a service survives. Each line of code that raises is logged only the first time."""

    def __init__(self) -> None:
        self._by_place: Counter[tuple[str, int | None]] = Counter()

    def total(self) -> int:
        return self._by_place.total()

    def report(self, error: BaseException, **context: object) -> None:
        while isinstance(error, BaseExceptionGroup):  # as from a TaskGroup, whose own traceback says nothing
            error = error.exceptions[0]
        frames = extract_tb(error.__traceback__, limit=-1)
        place = (frames[0].filename, frames[0].lineno) if frames else ("", None)
        if not self._by_place[place]:
            log_internal_error(error, **context)
        self._by_place[place] += 1

    @contextmanager
    def surviving(self, **context: object) -> Iterator[None]:
        """Reports an exception from the block, and goes on after it."""
        try:
            yield
        except Exception as error:
            self.report(error, **context)


@dataclass
class Context:
    """What a service shares with its sinks."""

    settings: Settings
    recorder: Recorder
    incidents: LiveIncidents
    directory: Directory
    # Gives what the reader of a page should know about the logs behind it.
    caveats: Callable[[], Caveats]
    # Gives the number of slow and failed requests whose traces are still open. It looks at every open trace.
    waiting_requests: Callable[[], int]
    # Reads what has been kept. It may block, so use it in `page_thread`.
    kept: KeptData
    # False in a joiner, which sees only the slow and failed requests of its own partition.
    sees_all_requests: bool
    # Where the service is served. It is set before `Sink.restore`.
    url: str = ""
    # How far each pod's clock is ahead of the one that most pods share. It is replaced before `Sink.advance`.
    clock_offsets_us: dict[str, int] = field(default_factory=dict)
    # A log time before which every request has been counted. Only a joiner knows one.
    complete_us: int | None = None
    errors: InternalErrors = field(default_factory=InternalErrors)
    # Pages are rendered one at a time, which bounds their memory, and never on the event loop.
    page_thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "pages"))


class Sink:
    """One output. Every method does nothing until a subclass overrides it.

    All of them are called on the event loop and must not block. If one raises, the error is logged and counted,
    and the service goes on. Only an error in `restore` stops it, since nothing has been counted by then.
    """

    # Add 1 when `save` has something new, so that a checkpoint is written even if no log has grown.
    unsaved_changes = 0

    def __init__(self, context: Context) -> None:
        self.context = context

    # Life cycle, in the order of the calls.

    def routes(self) -> Routes:
        """The sink's pages, by path. They are guarded by the password like any other page."""
        return {}

    def restore(self, attachments: dict[str, bytes]) -> None:
        """Takes back what `save` gave to the last checkpoint. `attachments` is empty on the first start."""

    async def run(self) -> None:
        """Work in the background. It is cancelled before the last checkpoint. If it raises, `/healthz` fails."""

    def save(self) -> dict[str, bytes]:
        """State for a checkpoint, under keys that no other sink uses. Give it a format version."""
        return {}

    async def close(self) -> None:
        """Called after the last checkpoint is on disk."""

    # In the daemon and in a joiner.

    def keep(self, evidence: Evidence) -> None:
        """A slow or failed request that goes to the flight recorder. Its lines have their text only during the call."""

    def observe(self, request: Request) -> None:
        """Called once for every request, kept or not. A slow or failed one has been blamed."""

    def advance(self, now_s: float) -> None:
        """Called about once a second, with the time of the monotonic clock."""

    def add_readings(self, readings: Readings) -> None:
        """Adds the sink's metrics to one scrape."""

    # Only in the daemon, which reads the log files.

    def observe_events(self, events: list[Event]) -> None:
        """The parsed records of one block of one file, before they are joined into traces."""

    def observe_traces(self, traces: list[OpenTrace], diagnoses: list[Diagnosis]) -> None:
        """Up to about a hundred closed traces, and the diagnosis of each."""

    def observe_resources(self, records: list[tuple[Process, int, str]]) -> None:
        """New records of resource.log: who wrote each, its time in microseconds, and its text."""

    def finish_sweep(self, now_s: float) -> None:
        """All traces that could be closed have been observed. Their files have not been let go yet."""

    def conclude(self) -> None:
        """The logs have stopped growing, and every request in them has been observed."""


class SinkGroup:
    """Passes each call on to several sinks, so that a bug in one of them stops neither the others nor the counting."""

    def __init__(self, errors: InternalErrors) -> None:
        self.members: list[Sink] = []
        self._errors = errors

    def call(self, action: Callable[[Sink], object]) -> None:
        for sink in self.members:
            with self._errors.surviving(sink=type(sink).__name__):
                action(sink)

    def observe(self, requests: list[Request]) -> None:
        for sink in self.members:
            if type(sink).observe is not Sink.observe:
                self._each(sink, sink.observe, requests)

    def keep(self, kept: list[Evidence]) -> None:
        """The requests are observed as well, while their lines have text."""
        for sink in self.members:
            if type(sink).keep is not Sink.keep:
                self._each(sink, sink.keep, kept)
        self.observe([evidence.request for evidence in kept])

    def save(self) -> dict[str, bytes]:
        attachments: dict[str, bytes] = {}
        self.call(lambda sink: attachments.update(sink.save()))
        return attachments

    def _each(self, sink: Sink, take: Callable[[_Item], None], items: list[_Item]) -> None:
        for item in items:
            try:
                take(item)
            except Exception as error:
                self._errors.report(error, sink=type(sink).__name__)
