"""`traces` and `top`: requests in an order, however many there are."""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, Final

import msgspec

from kvwatch.base import formats
from kvwatch.diagnose.evidence import evidence_of
from kvwatch.diagnose.phases import PHASE_BY_NAME
from kvwatch.diagnose.request import ERROR, Request, request_from_json
from kvwatch.logs.operations import SDK
from kvwatch.logs.statuses import status_name
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.sorting import Sorter
from kvwatch.offline.times import TimeZones
from kvwatch.query import columns, output
from kvwatch.query.columns import Column
from kvwatch.query.output import Form
from kvwatch.query.terminal import Styled, bar
from kvwatch.stats.dimensions import known_size
from kvwatch.stats.sums import time_in

Rank = Callable[[Request], int | None]  # the lowest comes first; None is left out
COLUMNS: Final = (
    columns.moment("END", spare=1, expected=26),
    Column("TRACE ID", least=9, expected=36),
    Column("OP", least=10, keep_end=True, expected=10),
    Column("RESULT", spare=2, brief=lambda text: text.partition(" ")[0], expected=6),
    columns.number("MS", expected=9),
    columns.number("SIZE", spare=5, expected=7),
    columns.number("BYTES/S", spare=7, expected=8),
    columns.name("NODE", spare=4, expected=14),
    Column("MOSTLY IN", brief=lambda text: text.partition(" ")[0], expected=20),
    columns.pods("SUSPECT", expected=14),
    Column("TAGS", spare=6, least=12, expected=20),
)
# Scripts may pick CSV columns by their number, so these stand after all the others.
_LAST_COLUMNS: Final = frozenset({"keys", "keys_missing", "uncertain", "bytes_per_s", "client_device_us"})
_BAR_CELLS: Final = 12
_MAX_TRACKED_LIMIT: Final = 10_000
_RECENT_EVIDENCE: Final = 64


def slowest_first(phase: str | None) -> Rank:
    def rank(request: Request) -> int | None:
        took_us = time_in(request, phase) if phase else request.total_us
        return None if took_us is None else -took_us

    return rank


class Listing:
    """A reducer that sorts requests by `rank`, on disk if there are many.

    Requests are held as the text that will be printed: JSON, or for Form.RAW their log lines.
    """

    def __init__(self, scratch: Scratch, rank: Rank, limit: int | None, form: Form, zones: TimeZones) -> None:
        self._sorter: Sorter[tuple[int, int, str, str]] = Sorter(scratch)
        self._rank = rank
        self._limit = limit
        self._form = form
        self._zones = zones
        self._best: list[int] = []
        self._worst_wanted = math.inf
        if form is Form.RAW:
            self.wants_detail = lambda request: self._wanted_rank(request) is not None

    def observe(self, request: Request) -> None:
        if (rank := self._wanted_rank(request)) is not None:
            self._sorter.add((rank, request.end_us, request.trace_id, text_of(request, self._form, self._zones)))
            self._note_rank(rank)

    def merge(self, other: "Listing") -> None:
        self._sorter.merge(other._sorter)

    def texts(self) -> Iterator[str]:
        return (item[-1] for item in islice(self._sorter, self._limit))

    def __bool__(self) -> bool:
        return any(self._sorter)

    def __getstate__(self) -> dict[str, Any]:
        return {"_sorter": self._sorter}

    def _wanted_rank(self, request: Request) -> int | None:
        rank = self._rank(request)
        return rank if rank is not None and rank <= self._worst_wanted else None

    def _note_rank(self, rank: int) -> None:
        """With a limit, requests that rank behind that many others need not be held at all."""
        if self._limit is not None and self._limit <= _MAX_TRACKED_LIMIT:
            self._best.append(rank)
            if len(self._best) >= 2 * self._limit:
                self._best = sorted(self._best)[: self._limit]
                self._worst_wanted = self._best[-1]


def public_fields(request: Request, zones: TimeZones) -> dict[str, Any]:
    fields = request.as_json()
    if zones.utc:
        fields["end_utc"] = zones.show(request.end_us)
    return fields


def text_of(request: Request, form: Form, zones: TimeZones) -> str:
    if form is Form.RAW:
        return evidence_of(request).decode("latin-1")
    return output.json_line(public_fields(request, zones))


def write_requests(texts: Iterable[str], form: Form, zones: TimeZones, streamed: bool = False) -> None:
    """With `streamed`, a table's rows are written as they come."""
    if form is Form.JSON:
        sys.stdout.writelines(text + "\n" for text in texts)
    elif form is Form.RAW:
        _write_evidence(texts)
    elif form is Form.CSV:
        _write_csv(texts, zones)
    else:
        columns.write_table(COLUMNS, (row_of(request, zones) for request in _decoded(texts)), streamed)


def write_top(texts: Iterable[str], zones: TimeZones, phase: str | None) -> None:
    def rows() -> Iterator[list[Any]]:
        longest_us = 0
        for request in _decoded(texts):
            took_us = (time_in(request, phase) or 0) if phase else request.total_us
            longest_us = max(longest_us, took_us, 1)
            ranked_by = [formats.ms(took_us)] if phase else []
            yield [bar(took_us / longest_us, _BAR_CELLS), *ranked_by, *row_of(request, zones)]

    ranked_by = [columns.number(f"{phase.upper()} MS")] if phase else []
    columns.write_table([Column("", spare=8), *ranked_by, *COLUMNS], rows())


def row_of(request: Request, zones: TimeZones) -> list[Any]:
    phase, total_us = request.dominant_phase, request.total_us
    share = f"{phase} {formats.percent(request.phases[phase] / total_us, 0)}" if phase and total_us else None
    return [
        zones.show(request.end_us),
        request.trace_id or None,
        op_text(request.side, request.op),
        result_text(request),
        formats.ms(request.total_us),
        formats.size(known_size(request)),
        formats.size(request.bytes_per_s),
        request.node,
        share,
        blame_text(request),
        ",".join(request.tags),
    ]


def op_text(side: str, op: str) -> str:
    return op if side == SDK else f"{side}:{op}"


def result_text(request: Request) -> Styled:
    if request.outcome != ERROR:
        return Styled(request.outcome)
    return Styled(f"{request.status} {status_name(request.status)}" if request.status else ERROR, "red")


def blame_text(request: Request) -> str | None:
    """`a<->b` is the link between two pods. `a?,b?` means that the lines cannot tell whether those are to blame."""
    if request.culprit or not request.suspects:
        return request.culprit
    return pods_text(request.suspects if request.uncertain else [*request.suspects, "?"][:2], request.uncertain)


def pods_text(names: Iterable[str], uncertain: bool) -> str:
    return ",".join(f"{name}?" for name in names) if uncertain else "<->".join(names)


def _decoded(texts: Iterable[str]) -> Iterator[Request]:
    return (request_from_json(msgspec.json.decode(text)) for text in texts)


def _write_csv(texts: Iterable[str], zones: TimeZones) -> None:
    names = [name for name in public_fields(Request("", SDK, "", 0, 0, 0), zones) if name != "phases"]
    names = sorted([*names, *(f"{phase}_us" for phase in PHASE_BY_NAME)], key=_LAST_COLUMNS.__contains__)
    rows = (
        fields | {f"{phase}_us": took_us for phase, took_us in fields["phases"].items()}
        for fields in map(msgspec.json.decode, texts)
    )
    output.write_rows(Form.CSV, names, rows)


def _write_evidence(texts: Iterable[str]) -> None:
    recent: deque[int] = deque(maxlen=_RECENT_EVIDENCE)  # requests under one id share their lines
    for text in texts:
        if hash(text) not in recent:
            recent.append(hash(text))
            output.write_raw(text.encode("latin-1"))
