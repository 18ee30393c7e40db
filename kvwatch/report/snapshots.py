"""The daemon's main page: one for each interval, with the last hour beside it.

The event loop only adds requests to the interval's statistics, and hands them over when it ends. Merging, rendering
and writing happen in threads, under one lock that the event loop never takes. The hour is kept in five-minute parts,
so it reaches back 60 to 65 minutes. It starts empty with each process; what came before is read from the store.
"""

import secrets
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Final, NamedTuple

from kvwatch.base.errors import KvwatchError
from kvwatch.base.stamps import SECOND_US
from kvwatch.base.text import Text
from kvwatch.diagnose.phases import PHASES
from kvwatch.diagnose.request import Request
from kvwatch.join.offsets import real_offsets
from kvwatch.offline.survey import Survey
from kvwatch.report import page
from kvwatch.report.content import Content, Period, with_findings
from kvwatch.report.examples import Example
from kvwatch.report.kept import KeptData, examples_of, kept_incidents
from kvwatch.report.limits import HOUR_MEMORY, HOUR_PAGE, INTERVAL_MEMORY, INTERVAL_PAGE
from kvwatch.report.page import PageForm
from kvwatch.report.page_files import SnapshotDirectory
from kvwatch.report.report_stats import ReportStats
from kvwatch.stats.tally import OTHER, SharedTally

HOUR_S: Final = 3600
PART_S: Final = 300
MAX_WAITING: Final = 16  # intervals that no thread has come for, as behind a disk that hangs
_QUIET_PAGE_S: Final = 900
_LEAD_IN_US: Final = 60_000_000  # changes are shown from this long before the first request
_OLDER_INCIDENTS: Final = 5  # the served page lists the newest of these, however long ago they were
_EARLIER_REQUESTS: Final = 1000
_INCIDENTS_WITH_EXAMPLES: Final = 10


class ServiceState(NamedTuple):
    """What a daemon or a joiner knows beside its requests."""

    content: Content  # without periods
    survey: Survey | None = None  # of the log files; the fields about requests are filled in here
    waiting: int = 0  # slow and failed requests whose traces are still open


class Snapshots:
    """Gathers requests, and makes a page of them at the end of each interval.

    `troubled_only` says that only slow and failed requests are observed, as in a joiner.
    """

    def __init__(
        self,
        tally: SharedTally,
        files: SnapshotDirectory,
        state: ServiceState,
        top_n: int,
        lang: str,
        kept: KeptData | None = None,
        troubled_only: bool = False,
    ) -> None:
        self._tally = tally
        tally.readers.append(lambda sums: self._stats.add_tally(sums))
        self._files = files
        self._top_n = top_n
        self._lang = lang
        self._kept = kept
        self._objectives = () if troubled_only else state.content.objectives
        self._troubled_only = troubled_only
        self._stats = ReportStats(INTERVAL_MEMORY, top_n, self._objectives)  # of this interval
        self._waiting_before = 0
        self._ended: deque[tuple[float, Period, int]] = deque(maxlen=MAX_WAITING)
        self.update(state)

        self._lock = Lock()
        self._hour_parts: dict[int, ReportStats] = {}
        self._periods: list[Period] = []
        self._periods_taken_s = self._interval_s = 0.0
        self._examples: dict[str, list[Example]] = {}  # of the incidents on the page, by their example ids
        self._served: dict[str, tuple[str, str]] = {}  # the tag and the page, by language
        self._quiet_page: tuple[float, bytes] | None = None  # latest.html while the hour is empty, and when it was made
        self._disk_lock = Lock()  # apart, so that a disk that hangs does not hold up `/`

    @property
    def tag(self) -> str:
        """An ETag, which changes whenever the served page does."""
        return self._news[0]

    def observe(self, requests: list[Request]) -> None:
        """They must be in the tally too."""
        self._stats.add_details(requests)

    def set_clocks(self, offsets_us: Mapping[str, int]) -> None:
        self._stats.offsets_us = real_offsets(offsets_us)

    def update(self, state: ServiceState) -> None:
        """Brings the served page up to date, without ending the interval."""
        self._news = f'"{secrets.token_hex(8)}"', state  # replaced whole, so a thread sees a tag with its own state

    def take(self, now_s: float, state: ServiceState) -> None:
        """Ends the interval. `now_s` is the time of day."""
        self._tally.pass_on()
        stats, self._stats = self._stats, ReportStats(INTERVAL_MEMORY, self._top_n, self._objectives)
        self._stats.offsets_us = stats.offsets_us
        more_waiting, self._waiting_before = state.waiting - self._waiting_before, state.waiting
        period = Period(
            "interval", stats, INTERVAL_PAGE, self._troubled_only, max(0, more_waiting), max(0, -more_waiting)
        )
        self._ended.append((now_s, period, state.waiting))
        self.update(state)

    def page(self, lang: str) -> str:
        """The page for `/`. Call it in a thread."""
        with self._lock:
            tag, state = self._news
            if self._served.get(lang, ("", ""))[0] != tag:
                content = self._with_earlier(self._content(state), state)
                self._served[lang] = tag, page.render(content, lang, PageForm.SERVED, tag).decode()
            return self._served[lang][1]

    def write(self) -> Path:
        """Writes the last snapshot. Call it in a thread. Raises OSError."""
        with self._disk_lock:
            with self._lock:
                state = self._news[1]
                content = self._content(state)
                dated = latest = page.render(self._with_examples(content), self._lang, PageForm.SNAPSHOT)
                taken_s = self._periods_taken_s
                if content.periods[-1].stats.sides:
                    self._quiet_page = None
                elif self._kept is not None and self._kept.has_anything():
                    # As after a restart: better the past than an empty page. The past seldom needs rendering again.
                    if self._quiet_page is None or not 0 <= taken_s - self._quiet_page[0] < _QUIET_PAGE_S:
                        earlier = self._with_earlier(content, state)
                        self._quiet_page = taken_s, page.render(earlier, self._lang, PageForm.SNAPSHOT)
                    latest = self._quiet_page[1]
            return self._files.put(dated, latest, taken_s)

    def _content(self, state: ServiceState) -> Content:
        self._catch_up()
        content = replace(state.content, periods=list(self._periods), interval_s=self._interval_s)
        if self._periods:
            content.taken = time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(self._periods_taken_s))
        first_us = self._hour_start_us()
        content.hour_start_us = first_us or _newest_sign_us(content) - HOUR_S * SECOND_US
        content.changes = [each for each in content.changes if first_us is None or each.at_us >= first_us - _LEAD_IN_US]
        content.incidents = [
            each for each in content.incidents if each.open or (first_us is not None and each.end_us > first_us)
        ]
        if state.survey is None:
            return content
        return with_findings(content, state.survey if self._troubled_only else _completed(state.survey, self._periods))

    def _hour_start_us(self) -> int | None:
        """In log time, which in a backlog is far from the time of day. None if the hour has no requests."""
        if not self._periods or not self._periods[-1].stats.sides:
            return None
        span = self._periods[-1].stats.span()
        return min(span.first_us, span.last_us - HOUR_S * SECOND_US)

    def _with_earlier(self, content: Content, state: ServiceState) -> Content:
        """Adds what the store holds from before the hour. Where other joiners keep requests too, adds the newest."""
        if self._kept is None:
            return content
        try:
            incidents = {each.key: each for each in kept_incidents(self._kept.store)[:_OLDER_INCIDENTS]}
            current = {each.key: each for each in state.content.incidents if each.key in incidents}
            incidents |= current | {each.key: each for each in content.incidents}
            content = replace(content, incidents=list(incidents.values()))
            hour = self._periods[-1].stats if self._periods else None
            until_us = hour.span().first_us if hour and hour.sides and not content.partitioned else None
            content = self._kept.with_period(content, None, until_us, _EARLIER_REQUESTS)
        except KvwatchError as error:
            content = replace(content, warnings=[*content.warnings, Text(str(error), str(error))])
        if content.partitioned and content.periods and content.periods[-1].name == "kept":
            content.periods.insert(0, content.periods.pop())
        return self._with_examples(content)

    def _with_examples(self, content: Content) -> Content:
        if self._kept is None:
            return content
        find, examples = self._kept.trace_if_kept, {}
        for incident in page.shown_incidents(content.incidents, content.hour_start_us)[:_INCIDENTS_WITH_EXAMPLES]:
            ids = " ".join(incident.examples)
            examples[ids] = self._examples.get(ids) or examples_of([incident], find, INTERVAL_MEMORY)
        self._examples = examples
        return replace(content, incident_examples=[each for some in examples.values() for each in some])

    def _catch_up(self) -> None:
        while self._ended:
            taken_s, interval, waiting = self._ended.popleft()
            interval.stats.align(interval.stats.offsets_us)
            hour = self._hour_with(interval.stats, taken_s)
            self._interval_s = max(0.0, taken_s - self._periods_taken_s) if self._periods else 0.0
            self._periods = [interval, Period("hour", hour, HOUR_PAGE, self._troubled_only, waiting)]
            self._periods_taken_s = taken_s

    def _hour_with(self, interval: ReportStats, taken_s: float) -> ReportStats:
        oldest, newest = int((taken_s - HOUR_S) // PART_S), int(taken_s // PART_S)
        self._hour_parts = {at: part for at, part in self._hour_parts.items() if oldest <= at <= newest}
        self._hour_parts.setdefault(newest, ReportStats(HOUR_MEMORY, self._top_n, self._objectives)).merge(interval)
        hour = ReportStats(HOUR_MEMORY, self._top_n, self._objectives)
        for _, part in sorted(self._hour_parts.items(), reverse=True):
            hour.merge(part)
            # What newer requests have pushed off the list can never come back onto it.
            floor_us = hour.examples.floor_us
            part.examples.slowest = [each for each in part.examples.slowest if each.dot.total_us >= floor_us]
        return hour


def _newest_sign_us(content: Content) -> int:
    """The time in the logs when the hour has no request to tell it, as in the joiner of a calm cluster."""
    return content.cluster.last_us if content.cluster else max((each.at_us for each in content.resources), default=0)


def _completed(survey: Survey, periods: list[Period]) -> Survey:
    """With what the last hour's requests say about the logs, and the peers of the last interval."""
    if not periods or not periods[-1].stats.sides:
        return survey
    interval, hour = (period.stats for period in periods)
    ops = [op for side in hour.sides for op in side.ops.values()]
    remainders = [op.phases.seen.get(phase.name) for op in ops for phase in PHASES if phase.remainder]
    called = {name for side in interval.sides for name, peer in side.peers.items() if peer.called}
    return replace(
        survey,
        requests={side.name: side.count for side in hour.sides},
        joined=hour.sdk.joined,
        unserved=hour.sdk.direct,
        total_us=sum(op.whole.durations.sum_us for op in ops),
        remainder_us=sum(each.sum_us for each in remainders if each is not None),
        peers=sorted(called - {OTHER}),
    )
