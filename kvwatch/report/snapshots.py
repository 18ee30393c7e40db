"""The daemon's pages: one for each interval, with the last hour beside it.

The event loop only adds requests to the interval's statistics, and hands them over when it ends. Merging, rendering
and writing happen in threads, under one lock that the event loop never takes. The hour is kept in
five-minute parts, so it reaches back 60 to 65 minutes; it starts empty with each process.
"""

import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Final

from kvwatch.base.text import LANGUAGES, Text
from kvwatch.diagnose.request import Request
from kvwatch.incidents.incident import Incident
from kvwatch.logs.resources import ResourceSample
from kvwatch.report import page
from kvwatch.report.content import Content, Note, Period, real_offsets
from kvwatch.report.limits import HOUR_MEMORY, HOUR_PAGE, INTERVAL_MEMORY, INTERVAL_PAGE
from kvwatch.report.page import PageForm
from kvwatch.report.page_files import SnapshotDirectory
from kvwatch.report.report_stats import ReportStats
from kvwatch.report.timeline import SHARED_CLOCK

HOUR_S: Final = 3600
PART_S: Final = 300
MAX_WAITING: Final = 16  # intervals that no thread has come for, as behind a disk that hangs


class Snapshots:
    """Gathers requests, and makes a page of them at the end of each interval."""

    def __init__(self, directory: Path, top_n: int, lang: str, keep_s: float, keep_bytes: int, slow_us: int) -> None:
        self._directory = SnapshotDirectory(directory, keep_s, keep_bytes)
        self._top_n = top_n
        self._lang = lang
        self._slow_us = slow_us
        self._stats = ReportStats(INTERVAL_MEMORY, top_n)  # of this interval
        self._taken_s: float | None = None
        self._waiting: deque[tuple[float, Content]] = deque(maxlen=MAX_WAITING)

        self._lock = Lock()
        self._hour_parts: dict[int, ReportStats] = {}
        self._current = 0.0, Content([], slow_us)
        self._served: dict[str, str] = {}  # the current page, by language
        self._disk_lock = Lock()  # apart, so that a disk that hangs does not hold up `/`

    def observe(self, request: Request) -> None:
        self._stats.add(request)

    def set_clocks(self, offsets_us: Mapping[str, int]) -> None:
        self._stats.offsets_us = real_offsets(offsets_us)

    def take(
        self,
        now_s: float,
        incidents: Iterable[Incident] = (),
        resources: Iterable[ResourceSample] = (),
        notes: Iterable[Text | str] = (),
        pods: Mapping[str, str] | None = None,
    ) -> "SnapshotJob":
        """Ends the interval."""
        stats, self._stats = self._stats, ReportStats(INTERVAL_MEMORY, self._top_n)
        self._stats.offsets_us = stats.offsets_us
        content = Content(
            periods=[Period("interval", stats, INTERVAL_PAGE)],
            slow_us=self._slow_us,
            incidents=list(incidents),
            resources=list(resources),
            notes=[Note(Text(note, note) if isinstance(note, str) else note) for note in notes],
            offsets_us=stats.offsets_us,
            pods=dict(pods or {}),
            taken=time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(now_s)),
            interval_s=0.0 if self._taken_s is None else max(0.0, now_s - self._taken_s),
        )
        self._taken_s = now_s
        self._waiting.append((now_s, content))
        return SnapshotJob(self)

    def page(self, lang: str | None = None) -> str:
        """The last snapshot, for `/`. Call it in a thread."""
        lang = lang if lang is not None and lang in LANGUAGES else self._lang
        with self._lock:
            self._catch_up()
            if lang not in self._served:
                self._served[lang] = page.render(self._current[1], lang, PageForm.SERVED).decode()
            return self._served[lang]

    def write(self) -> Path:
        """Writes the last snapshot. Call it in a thread."""
        with self._disk_lock:
            with self._lock:
                self._catch_up()
                taken_s, content = self._current
                html = page.render(content, self._lang, PageForm.SNAPSHOT)
            return self._directory.put(html, taken_s)

    def _catch_up(self) -> None:
        while self._waiting:
            taken_s, content = self._waiting.popleft()
            interval = content.periods[0]
            interval.stats.align(content.offsets_us)
            hour = self._hour_with(interval.stats, taken_s)
            periods = [interval, Period("hour", hour, HOUR_PAGE)]
            self._current = taken_s, replace(content, periods=periods, incidents=_during(content.incidents, hour))
            self._served = {}

    def _hour_with(self, interval: ReportStats, taken_s: float) -> ReportStats:
        oldest, newest = int((taken_s - HOUR_S) // PART_S), int(taken_s // PART_S)
        self._hour_parts = {at: part for at, part in self._hour_parts.items() if oldest <= at <= newest}
        self._hour_parts.setdefault(newest, ReportStats(HOUR_MEMORY, self._top_n)).merge(interval)
        hour = ReportStats(HOUR_MEMORY, self._top_n)
        for _, part in sorted(self._hour_parts.items(), reverse=True):
            hour.merge(part)
            # What newer requests have pushed off the list can never come back onto it.
            part.examples.slowest = [each for each in part.examples.slowest if each.total_us >= hour.examples.floor_us]
        return hour


class SnapshotJob:
    """Writing a snapshot. If a later one has been taken meanwhile, that is the one written."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots

    def write(self) -> Path:
        """Raises OSError."""
        return self._snapshots.write()


def _during(incidents: list[Incident], hour: ReportStats) -> list[Incident]:
    """By log time, which in a backlog is far from the time of day."""
    span_us = hour.spans_us.get(SHARED_CLOCK)
    if span_us is None:
        return [each for each in incidents if each.open]
    since_us = min(span_us[0], span_us[1] - HOUR_S * 1_000_000)
    return [each for each in incidents if each.open or each.end_us > since_us]
