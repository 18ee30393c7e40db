"""The loop that drives an intake: scan, read, hand over closed traces, wait."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import structlog

from kvwatch.join.open_trace import Trace
from kvwatch.live.reader import LiveReader
from kvwatch.tail.waker import Waker

_MIN_SCAN_GAP_S: Final = 0.2
_POLL_S: Final = 1.0
_MAX_POLL_S: Final = 10.0
_SWEEP_S: Final = 0.9
# A scan of many files costs more, so it comes less often: this is the share of a core that scans may take.
_IDLE_SCAN_SHARE: Final = 0.004
_BUSY_SCAN_SHARE: Final = 0.02
_MAX_COMPLAINTS: Final = 100

log = structlog.get_logger()


class ReadLoop:
    def __init__(self, intake: LiveReader, watch: bool) -> None:
        self._intake = intake
        self._woken = asyncio.Event()
        self._stopped = asyncio.Event()
        loop = asyncio.get_running_loop()
        self.waker = Waker(lambda: loop.call_soon_threadsafe(self._woken.set))
        self._watch = watch
        self._scanned_s = 0.0
        self._scan_cost_s = 0.0
        self._swept_s = 0.0
        self._missing: set[str] = set()
        self._unreadable: set[str] = set()

    def stop(self) -> None:
        """`run` returns between two steps, so no trace is half handed over."""
        self._stopped.set()
        self._woken.set()

    def scan(self) -> None:
        began_s = time.thread_time()
        self._woken.clear()
        self._scanned_s = time.monotonic()
        self._intake.scan(self._scanned_s, time.time())
        cost_s = time.thread_time() - began_s
        self._scan_cost_s = min(cost_s, 2 * self._scan_cost_s + 0.001)  # one slow scan, as the first is, says little
        if self._watch:
            self.waker.watch(list(self._intake.tailer.listing.directories.values()), self._scanned_s)
        self._complain()

    async def run(self, consume: Callable[[list[Trace]], Awaitable[None]]) -> None:
        """Call `scan` once before. `consume` is awaited about every second, also with nothing."""
        try:
            while not self._stopped.is_set():
                reading = self._intake.step(time.monotonic())
                now_s = time.monotonic()
                if self._intake.should_sweep() or now_s - self._swept_s >= (2 * _SWEEP_S if reading else _SWEEP_S):
                    self._swept_s = now_s
                    await consume(self._intake.sweep(now_s))
                if not reading:
                    await self._rest()
                    self.scan()
                    continue
                await asyncio.sleep(0)
                if now_s - self._scanned_s >= self._gap_s(_POLL_S, _BUSY_SCAN_SHARE):
                    self.scan()
        finally:
            self.waker.stop()

    def _gap_s(self, least_s: float, share: float) -> float:
        return min(_MAX_POLL_S, max(least_s, self._scan_cost_s / share))

    async def _rest(self) -> None:
        share = _BUSY_SCAN_SHARE if self._intake.window.traces else _IDLE_SCAN_SHARE
        await self._wait(self._stopped, self._gap_s(_MIN_SCAN_GAP_S, _BUSY_SCAN_SHARE))
        if not self._stopped.is_set():
            await self._wait(self._woken, self._gap_s(_POLL_S, share))

    async def _wait(self, event: asyncio.Event, after_scan_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(max(0.001, self._scanned_s + after_scan_s - time.monotonic())):
                await event.wait()

    def _complain(self) -> None:
        """Once for each path, when its trouble begins."""
        tailer = self._intake.tailer
        missing = set(tailer.listing.missing)
        for path in sorted(missing - self._missing):
            log.warning("path_missing", path=path, effect="waiting for it")
        for path in sorted(self._missing - missing):
            log.info("path_found", path=path)
        for path in sorted(tailer.unreadable.keys() - self._unreadable)[:_MAX_COMPLAINTS]:
            error = tailer.unreadable[path]
            advice = _access_advice(path) if isinstance(error, PermissionError) else "retrying"
            log.warning("path_unreadable", path=path, error=error.strerror, advice=advice)
        for stream, lost_bytes in tailer.gaps[:_MAX_COMPLAINTS]:
            log.warning("gap", stream=stream, at_least_bytes=lost_bytes, cause="removed before it was read")
        tailer.gaps.clear()
        self._missing, self._unreadable = missing, set(tailer.unreadable)


def _access_advice(path: str) -> str:
    """The nearest thing that can be looked at is the one that is in the way."""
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
