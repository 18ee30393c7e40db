"""The loop that drives a `LiveReader`: scan for files, read them, hand over closed traces, wait."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import structlog

from kvwatch.join.open_trace import OpenTrace
from kvwatch.live.drift_report import DriftReport
from kvwatch.live.reader import LiveReader
from kvwatch.tail.waker import Waker

_MIN_SCAN_GAP_S: Final = 0.2
_POLL_S: Final = 1.0
_MAX_POLL_S: Final = 10.0
_SWEEP_S: Final = 0.9
# A scan of many files costs more, so it comes less often: this is the share of a core that scans may take.
_IDLE_SCAN_SHARE: Final = 0.004
_BUSY_SCAN_SHARE: Final = 0.02
_MAX_WARNINGS_PER_SCAN: Final = 100
_UNSUPPORTED_ADVICE: Final = (
    "this form is not followed: give the datasystem's own log directory, or read the file with `kvwatch report`"
)

log = structlog.get_logger()


class ReadLoop:
    """Decides when to scan, read and sweep, and logs the trouble that a scan finds. It alone knows the real time."""

    def __init__(self, reader: LiveReader, watch: bool, stopping: asyncio.Event) -> None:
        """With `watch`, a change in a directory wakes the loop early. Setting `stopping` ends `run`."""
        self._reader = reader
        self._woken = asyncio.Event()
        self._stopping = stopping
        loop = asyncio.get_running_loop()
        self.waker = Waker(lambda: loop.call_soon_threadsafe(self._woken.set))
        self.drift = DriftReport(reader.parser)
        self._watch = watch
        self._scanned_s = 0.0
        self._scan_cost_s = 0.0
        self._swept_s = 0.0
        self._streams: set[str] = set()
        self._missing: set[str] = set()
        self._unreadable: set[str] = set()
        self._unsupported: set[str] = set()

    def scan(self) -> None:
        began_s = time.thread_time()
        self._woken.clear()
        self._scanned_s = time.monotonic()
        self._reader.scan(self._scanned_s, time.time())
        cost_s = time.thread_time() - began_s
        self._scan_cost_s = min(cost_s, 2 * self._scan_cost_s + 0.001)  # one slow scan, as the first is, says little
        if self._watch:
            self.waker.watch(self._reader.tailer.directories, self._scanned_s)
        self._log_troubles()
        self._log_new_streams()

    async def run(self, consume: Callable[[list[OpenTrace]], Awaitable[None]]) -> None:
        """Awaits `consume` with the closed traces about once a second, even if there are none.

        Call `scan` once before. It returns between two steps, so no trace is half handed over.
        """
        wake_to_stop = asyncio.create_task(self._stopping.wait())
        wake_to_stop.add_done_callback(lambda _: self._woken.set())
        try:
            while not self._stopping.is_set():
                reading = self._reader.step(time.monotonic())
                now_s = time.monotonic()
                if self._reader.should_sweep() or now_s - self._swept_s >= (2 * _SWEEP_S if reading else _SWEEP_S):
                    self._swept_s = now_s
                    await consume(self._sweep(now_s))
                if not reading:
                    await self._rest()
                    self.scan()
                    continue
                await asyncio.sleep(0)
                if now_s - self._scanned_s >= self._gap_s(_POLL_S, _BUSY_SCAN_SHARE):
                    self.scan()
        finally:
            wake_to_stop.cancel()
            self.waker.stop()

    def _sweep(self, now_s: float) -> list[OpenTrace]:
        traces = self._reader.sweep(now_s)
        self.drift.log_new_kinds()
        if traces:
            log.debug("sweep", closed_traces=len(traces), open_traces=len(self._reader.window.traces))
        return traces

    def _gap_s(self, least_s: float, share: float) -> float:
        """The time between two scans at which they take `share` of a core."""
        return min(_MAX_POLL_S, max(least_s, self._scan_cost_s / share))

    async def _rest(self) -> None:
        share = _BUSY_SCAN_SHARE if self._reader.window.traces else _IDLE_SCAN_SHARE
        await self._wait(self._stopping, self._gap_s(_MIN_SCAN_GAP_S, _BUSY_SCAN_SHARE))
        if not self._stopping.is_set():
            await self._wait(self._woken, self._gap_s(_POLL_S, share))

    async def _wait(self, event: asyncio.Event, after_scan_s: float) -> None:
        """Waits for `event`, but no longer than until `after_scan_s` have passed since the last scan."""
        with suppress(TimeoutError):
            async with asyncio.timeout(max(0.001, self._scanned_s + after_scan_s - time.monotonic())):
                await event.wait()

    def _log_new_streams(self) -> None:
        streams = self._reader.tailer.streams
        for name in sorted(streams.keys() - self._streams):
            log.debug("stream_found", stream=name, kind=streams[name].kind, unread_bytes=streams[name].unread_bytes())
        for name in sorted(self._streams - streams.keys()):
            log.debug("stream_gone", stream=name)
        self._streams = set(streams)

    def _log_troubles(self) -> None:
        """Logs each missing, unreadable or unsupported path once, when its trouble begins, and each gap."""
        tailer = self._reader.tailer
        missing = set(tailer.missing_paths)
        for path in sorted(missing - self._missing):
            log.warning("path_missing", path=path, effect="waiting for it")
        for path in sorted(self._missing - missing):
            log.info("path_found", path=path)
        for path in sorted(tailer.unreadable.keys() - self._unreadable)[:_MAX_WARNINGS_PER_SCAN]:
            error = tailer.unreadable[path]
            advice = _access_advice(path) if isinstance(error, PermissionError) else "retrying"
            log.warning("path_unreadable", path=path, error=error.strerror, advice=advice)
        for path in sorted(tailer.passed_over.keys() - self._unsupported)[:_MAX_WARNINGS_PER_SCAN]:
            log.warning("file_unsupported", path=path, form=tailer.passed_over[path], advice=_UNSUPPORTED_ADVICE)
        self._unsupported = set(tailer.passed_over)
        for stream, lost_bytes in tailer.take_gaps()[:_MAX_WARNINGS_PER_SCAN]:
            log.warning("gap", stream=stream, at_least_bytes=lost_bytes, cause="removed before it was read")
        self._missing, self._unreadable = missing, set(tailer.unreadable)


def _access_advice(path: str) -> str:
    """Says which user could read `path`, going by the owner of the deepest part of it that kvwatch can see."""
    path = os.path.abspath(path)
    while not os.path.exists(path):
        path = os.path.dirname(path)
    try:
        status = os.stat(path)
    except OSError:
        return "retrying"
    return (
        f"run as uid {status.st_uid}: it owns {path} (gid {status.st_gid}, mode {status.st_mode & 0o777:04o}), "
        f"and kvwatch runs as uid {os.geteuid()}"
    )
