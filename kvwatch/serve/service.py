"""The shell that the daemon and a joiner share: start, signals, HTTP, background tasks, and a clean stop."""

import asyncio
import gzip
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from math import inf
from typing import Any, Final

import structlog
from aiohttp import hdrs, web

from kvwatch import __version__
from kvwatch.base.errors import KvwatchError
from kvwatch.base.own_log import configure_log, dropped_log_lines, flush_log, log_internal_error
from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.request import Request
from kvwatch.fast.build import BUILD_NAME
from kvwatch.incidents.live import TTL_MARGIN_S, LiveIncidents
from kvwatch.metrics import catalogue, exposition, lean
from kvwatch.metrics.carry_over import CarryOver
from kvwatch.metrics.histogram import bucket_of
from kvwatch.metrics.new_series import NewSeries
from kvwatch.metrics.readings import Readings
from kvwatch.report.content import Caveats
from kvwatch.report.kept import Found, KeptData, search_store
from kvwatch.serve import memory
from kvwatch.serve.http import Routes, accepted, plain, serving
from kvwatch.serve.settings import Settings
from kvwatch.serve.signals import stop_on_signals
from kvwatch.serve.sink import Context, SinkGroup
from kvwatch.serve.sinks import SINKS
from kvwatch.stats.tally import SharedTally
from kvwatch.store.database import Database
from kvwatch.store.reader import StoreReader
from kvwatch.store.recorder import Recorder
from kvwatch.store.row_ids import Search
from kvwatch.tail import open_files

_SENT_BY_PROMETHEUS: Final = "X-Prometheus-Scrape-Timeout-Seconds"  # and by the scrapers that imitate it
_ACCEPT_WARNING_S: Final = 60
_SLOW_DISK_WAIT_S: Final = 1  # that a scrape waits for the note of what it shows

log = structlog.get_logger()


class Service(ABC):
    """A long-running command. A subclass says where traces come from; this class does everything else.

    `serve` calls the subclass in this order: `start`, `work`, `last_checkpoint`, `close`.
    """

    sees_all_requests = True
    request_metrics: Sequence[catalogue.Metric] = catalogue.FROM_REQUESTS

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.state_dir, settings.keep_s, settings.keep_bytes)
        self.store = StoreReader(settings.state_dir)
        self.diagnoser = Diagnoser(settings.slow, Directory())
        self.context = Context(
            settings,
            Recorder(self.database, bucket_of),
            LiveIncidents(wait_s=settings.ttl_s + TTL_MARGIN_S, max_bytes=settings.incident_bytes),
            self.diagnoser.directory,
            self.caveats,
            self.waiting_requests,
            KeptData(self.store, self.search, self.find_trace, settings.top_n),
            self.sees_all_requests,
            SharedTally(settings.objectives),
        )
        self.sinks = SinkGroup(self.context)
        self.sinks.members += [make_sink(self.context) for make_sink in SINKS]
        self.stopping = asyncio.Event()
        self._ready = False
        self._new_series = NewSeries(time.monotonic())
        self.carry_over = CarryOver(self.request_metrics, settings.state_dir / "scraped", time.monotonic())
        self._tasks: list[asyncio.Task[None]] = []
        self._dead_tasks: list[str] = []
        # Apart from the pages' thread, so that a heavy page never delays a scrape.
        self._scrape_thread = ThreadPoolExecutor(1, "scrapes")
        self._carry_over_thread = ThreadPoolExecutor(1, "carry-over")

    @abstractmethod
    async def start(self) -> dict[str, object]:
        """Resumes from the checkpoint, and calls `restore_sinks`. Returns fields for the log event `ready`."""

    @abstractmethod
    async def work(self) -> None:
        """Feeds the sinks until `stopping` is set. Open traces are left to the next process."""

    @abstractmethod
    async def last_checkpoint(self) -> list[bytes]:
        """The state for the next process, in parts."""

    @abstractmethod
    async def close(self) -> dict[str, object]:
        """Called when the last checkpoint is on disk. Returns fields for the log event `stopped`."""

    @abstractmethod
    def add_readings(self, readings: Readings) -> None:
        """Adds the metrics of the subclass to one scrape."""

    @abstractmethod
    def caveats(self) -> Caveats:
        """What the reader of a page should know about the logs behind it."""

    def waiting_requests(self) -> int:
        """How many slow and failed requests are known, but not counted yet."""
        return 0

    def search(self, searches: Sequence[Search]) -> Found:
        """The kept requests that match each search. It is called in a thread."""
        return search_store(self.store, searches)

    def find_trace(self, trace_id: str) -> list[Request]:
        """The kept requests with this trace id. It is called in a thread."""
        return self.store.trace(trace_id)

    def restore_sinks(self, attachments: dict[str, bytes]) -> None:
        for sink in self.sinks.members:
            sink.restore(attachments)

    def save_outputs(self) -> dict[str, bytes]:
        """Attachments for a checkpoint. Give them to `carry_over.restore` in `__init__`, and to `restore_sinks`."""
        return self.sinks.save() | self.carry_over.save(self.readings(), time.monotonic())

    def run_in_background(self, name: str, work: Coroutine[None, None, None]) -> None:
        """Runs `work` until the service stops. If it raises, that is logged and `/healthz` fails from then on."""
        task = asyncio.create_task(work, name=name)
        task.add_done_callback(self._note_task_end)
        self._tasks.append(task)

    def readings(self) -> Readings:
        readings = Readings()
        readings.add(catalogue.BUILD_INFO, 1, __version__, BUILD_NAME)
        readings.add_each(catalogue.DROPPED, dict.fromkeys(catalogue.DROP_REASONS, 0))
        self.add_readings(readings)
        self.sinks.call(lambda sink: sink.add_readings(readings))
        readings.add(catalogue.DROPPED, self.diagnoser.internal_errors + self.context.errors.total(), "internal_error")
        readings.add(catalogue.DROPPED, dropped_log_lines(), "own_log")
        return readings

    async def serve(self) -> None:
        """The whole life of the service. It returns after `stopping` has been set and the state has been saved."""
        routes: Routes = {"/metrics": self._serve_metrics, "/healthz": self._serve_health, "/readyz": self._serve_ready}
        for sink in self.sinks.members:
            routes |= sink.routes()
        async with serving(self.settings, routes) as self.context.url:
            try:
                fields = await self.start()
                for sink in self.sinks.members:
                    self.run_in_background(type(sink).__name__, sink.run())
                self._ready = True
                log.info("ready", version=__version__, **fields, state_dir=str(self.settings.state_dir))
                await self.work()
            finally:
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)
            await self.context.recorder.close(await self.last_checkpoint())
            for sink in self.sinks.members:
                with self.context.errors.surviving(sink=type(sink).__name__):
                    await sink.close()
            fields = await self.close()
        log.info("stopped", **fields)

    def _note_task_end(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if error is not None:
            self._dead_tasks.append(task.get_name())
            self.context.errors.report(error, task=task.get_name())
            log.error("task_died", task=task.get_name(), effect="/healthz fails until kvwatch is restarted")

    async def _serve_metrics(self, call: web.Request) -> web.Response:
        readings, is_prometheus, withheld = self.readings(), _SENT_BY_PROMETHEUS in call.headers, set()
        self.carry_over.adjust(readings, is_prometheus, time.monotonic())
        if is_prometheus:
            self._new_series.leave_out_earlier_zeros(readings)
        if self.settings.lean_metrics:
            lean.thin_out(readings)
        if is_prometheus:
            scraper = call.remote, call.headers.get(hdrs.USER_AGENT), call.headers[_SENT_BY_PROMETHEUS]
            withheld = self._new_series.show_at_zero(readings, scraper, time.monotonic())
        if call.method == hdrs.METH_GET:
            self.carry_over.note_shown(is_prometheus, withheld)
        accept, encodings = ",".join(accepted(call, hdrs.ACCEPT)), accepted(call, hdrs.ACCEPT_ENCODING)

        def render() -> web.Response:
            body, content_type = exposition.render(readings, accept)
            headers = {"Content-Type": content_type}
            if any(encoding.partition(";")[0].strip() in ("gzip", "x-gzip") for encoding in encodings):
                body, headers["Content-Encoding"] = gzip.compress(body, 1), "gzip"
            return web.Response(body=body, headers=headers)

        loop = asyncio.get_running_loop()
        response = await loop.run_in_executor(self._scrape_thread, render)
        with suppress(TimeoutError):
            await asyncio.wait_for(
                loop.run_in_executor(self._carry_over_thread, self.carry_over.write), _SLOW_DISK_WAIT_S
            )
        return response

    async def _serve_health(self, call: web.Request) -> web.Response:
        if self._dead_tasks:
            return plain(f"a background task died: {', '.join(self._dead_tasks)}\n", HTTPStatus.SERVICE_UNAVAILABLE)
        return plain("ok\n")

    async def _serve_ready(self, call: web.Request) -> web.Response:
        return plain("ready\n") if self._ready else plain("starting\n", HTTPStatus.SERVICE_UNAVAILABLE)


def run_service(settings: Settings, make_service: Callable[[], Service], is_demo: bool = False) -> None:
    """Runs a service as the whole process, until a signal stops it."""
    memory.set_up()
    configure_log(settings.log_level, never_wait=True)
    log.debug("settings", settings=repr(settings), slow_us=settings.slow.bare_us, slow_us_by_op=settings.slow.by_op)
    open_files.raise_limit()
    try:
        asyncio.run(_run(make_service, is_demo))
    except KvwatchError:
        raise
    except Exception as error:
        log_internal_error(error, effect="kvwatch stops; the next start resumes from the last checkpoint")
        raise
    finally:
        flush_log()
        memory.leave()


async def _run(make_service: Callable[[], Service], is_demo: bool) -> None:
    service, loop = make_service(), asyncio.get_running_loop()
    if BUILD_NAME == "python" and not is_demo:
        log.warning(
            "not_compiled",
            effect="this is plain Python, which takes many times the CPU and cannot follow a busy node",
            advice="install the wheel that `make wheel` builds, or the image",
        )
    warned_s = -inf

    def report(loop: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
        """Gets what a callback raised, or a task that nobody waits for."""
        nonlocal warned_s
        error = details.get("exception") or RuntimeError()
        if isinstance(error, OSError) and "socket" in details:  # asyncio tries to accept again in a second
            if loop.time() - warned_s > _ACCEPT_WARNING_S:
                warned_s = loop.time()
                log.warning("accept_failed", error=error.strerror, advice="raise the limit of open files (ulimit -n)")
        else:
            service.context.errors.report(error, during=details["message"][:200])

    loop.set_exception_handler(report)
    stop_on_signals(service.stopping)
    service.run_in_background("memory", memory.keep_tidy())
    await service.serve()
