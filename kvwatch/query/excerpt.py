"""Cuts a stretch of time out of logs, in whole traces, and writes it as log files again."""

import re
import zlib
from collections.abc import Mapping
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.request import Request
from kvwatch.logs.event import Access, Event
from kvwatch.logs.operations import SDK
from kvwatch.logs.records import is_resource_record
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.sorting import Sorter
from kvwatch.offline.survey import THINNED_HEAD
from kvwatch.query.redaction import Redactor

_LATE_WORK_US: Final = SECOND_US  # workers go on logging for a request after its caller has returned
_HEAD_CHARS: Final = 64
_MAX_NAME_CHARS: Final = 80


class Extent(NamedTuple):
    """What an excerpt holds: a time on the clock that most pods share, and of healthy traces one in `thinning`."""

    since_us: int
    until_us: int
    thinning: int = 1


class Excerpt:
    """A reducer. It takes every trace with a request that overlaps the cut, and all other records within it.

    The lines of the timeline of changes are taken even from a trace that is left out.
    """

    def __init__(self, scratch: Scratch, cut: Extent, offsets_us: Mapping[str, int], redactor: Redactor | None) -> None:
        self._records: Sorter[tuple[str, int, str]] = Sorter(scratch)  # file name, time, text
        self._cut = cut
        self._offsets_us = offsets_us
        self._redactor = redactor

    def observe(self, request: Request) -> None:
        pass

    def observe_trace(self, events: list[Event], requests: list[Request]) -> None:
        since_us, until_us, thinning = self._cut
        if requests:
            overlapping = [span for span in map(self._span_us, requests) if span[0] < until_us and span[1] >= since_us]
            is_healthy = not any(request.troubled for request in requests)
            if not overlapping or (is_healthy and thinning > 1 and _number_of(events[0]) % thinning):
                events = [event for event in events if event.type.life_mark]
            else:
                since_us = min(since_us, *(start_us for start_us, _ in overlapping)) - _LATE_WORK_US
                until_us = max(until_us, *(end_us for _, end_us in overlapping)) + _LATE_WORK_US
        ahead_us = self._offsets_us.get
        self.add([event for event in events if since_us <= event.at_us - ahead_us(event.process.name, 0) < until_us])

    def add(self, events: list[Event]) -> None:
        for event in events:
            text = event.text if self._redactor is None else self._redactor.redact(event)
            self._records.add((_file_name(event.process.name, _log_of(event)), event.at_us, text))

    def merge(self, other: "Excerpt") -> None:
        self._records.merge(other._records)

    def __getstate__(self) -> dict[str, Any]:
        return {"_records": self._records}

    def write(self, directory: Path, thinning: int) -> int:
        """Writes a file for each pod and kind of log. Returns the number of records. See `Survey.thinning`."""
        count = 0
        directory.mkdir()
        for name, records in groupby(self._records, key=itemgetter(0)):
            (directory / name).parent.mkdir(exist_ok=True)
            with (directory / name).open("w", encoding="latin-1", newline="") as file:
                if thinning != 1:
                    file.write(f"{THINNED_HEAD}{thinning} in {name}\n")  # a daemon tells files by their first line
                for (_, _, text), _ in groupby(records):  # kept requests under one id each bring the same lines
                    file.write(text + "\n")
                    count += 1
        return count

    def _span_us(self, request: Request) -> tuple[int, int]:
        end_us = request.end_us - self._offsets_us.get(request.clock, 0)
        return end_us - request.total_us, end_us


def _number_of(event: Event) -> int:
    return zlib.crc32((event.trace_id or event.text).encode(errors="replace"))


@lru_cache(4096)
def _file_name(pod: str, log: str) -> str:
    return re.sub(r"[^\w-]+|^$", "_", pod, flags=re.ASCII)[:_MAX_NAME_CHARS] + f"/{log}"


def _log_of(event: Event) -> str:
    if isinstance(event, Access):
        return "ds_client_access.log" if event.operation.side == SDK else "access.log"
    is_resource = is_resource_record(event.text[:_HEAD_CHARS].encode("latin-1"), 0)
    return "resource.log" if is_resource else "datasystem.INFO.log"
