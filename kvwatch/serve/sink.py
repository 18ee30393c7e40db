"""What an output of the daemon or of a joiner looks like.

To add an output, write a subclass of `Sink` in `kvwatch/serve/sinks/` and add it to `SINKS` in that package.
Both `kvwatch run` and `kvwatch join` then build it and call it.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from traceback import extract_tb
from typing import NamedTuple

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
from kvwatch.serve.memory import PageThread
from kvwatch.serve.settings import Settings
from kvwatch.stats.tally import SharedTally
from kvwatch.store.recorder import Recorder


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
    # Every request is in it before a sink observes it.
    tally: SharedTally
    # Where the service is served. It is set before `Sink.restore`.
    url: str = ""
    # How far each pod's clock is ahead of the one that most pods share. It is replaced before `Sink.advance`.
    clock_offsets_us: dict[str, int] = field(default_factory=dict)
    # A log time before which every request has been counted. Only a joiner knows one.
    complete_us: int | None = None
    # Called when the pages begin a new interval, whose slowest requests will need their lines.
    on_new_interval: Callable[[], None] = lambda: None
    errors: InternalErrors = field(default_factory=InternalErrors)
    # Pages are rendered one at a time, which bounds their memory, and never on the event loop.
    page_thread: PageThread = field(default_factory=lambda: PageThread("pages"))


class Batch(NamedTuple):
    """Requests on their way to the sinks. Each comes in exactly one batch, and a slow or failed one has been blamed."""

    requests: list[Request]
    # Those of them that go to the flight recorder. Their lines have text only during the call.
    kept: Sequence[Evidence] = ()
    # In the daemon: traces that have just been closed, and the diagnosis of each. Those of their requests that
    # may be kept come in a later batch.
    traces: Sequence[OpenTrace] = ()
    diagnoses: Sequence[Diagnosis] = ()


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

    def observe(self, batch: Batch) -> None:
        """The one hook for requests."""

    def advance(self, now_s: float) -> None:
        """Called about once a second, with the time of the monotonic clock."""

    def add_readings(self, readings: Readings) -> None:
        """Adds the sink's metrics to one scrape."""

    # Only in the daemon, which reads the log files.

    def observe_events(self, events: list[Event]) -> None:
        """The parsed records of one block of one file, before they are joined into traces."""

    def observe_resources(self, records: list[tuple[Process, int, str]]) -> None:
        """New records of resource.log: who wrote each, its time in microseconds, and its text."""

    def finish_sweep(self, now_s: float) -> None:
        """All traces that could be closed have been observed. Their files have not been let go yet."""

    def conclude(self) -> None:
        """The logs have stopped growing, and every request in them has been observed."""


class SinkGroup:
    """Passes each call on to several sinks, so that a bug in one of them stops neither the others nor the counting."""

    def __init__(self, context: Context) -> None:
        self.members: list[Sink] = []
        self._context = context

    def call(self, action: Callable[[Sink], object]) -> None:
        for sink in self.members:
            try:
                action(sink)
            except Exception as error:
                self._context.errors.report(error, sink=type(sink).__name__)

    def observe(self, batch: Batch) -> None:
        with self._context.errors.surviving(during="the tally"):
            self._context.tally.add(batch.requests)
        self.call(lambda sink: sink.observe(batch))

    def save(self) -> dict[str, bytes]:
        attachments: dict[str, bytes] = {}
        self.call(lambda sink: attachments.update(sink.save()))
        return attachments
