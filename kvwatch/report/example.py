"""A request as a page shows it: its fields, and as much of its waterfall and lines as there is room for."""

from operator import attrgetter
from typing import Final, NamedTuple

from kvwatch.diagnose.request import Bar, Request
from kvwatch.logs.event import Event
from kvwatch.report.limits import MAX_ID_CHARS, MAX_NAME_CHARS

_MAX_PEERS: Final = 8
_AT: Final = attrgetter("at_us")


class Row(NamedTuple):
    """A row of a waterfall."""

    depth: int
    label: str
    phase: str
    start_us: int
    took_us: int
    own_us: int
    owners: tuple[str, ...]
    failed: bool


Line = tuple[int, str, str]  # at_us, pod, text as parsed


class Example(NamedTuple):
    rank: tuple[int, int, str]  # the slowest sorts first
    trace_id: str
    side: str
    op: str
    outcome: str
    status: int
    end_us: int
    total_us: int
    recorded: bool  # its lines came with their text, which in a daemon says that the recorder has it
    size_bytes: int | None
    key: str
    clock: str
    client: str
    node: str
    peers: list[str]
    phases: dict[str, int]
    tags: dict[str, int]
    culprit: str
    suspects: list[str]
    all_rows: int
    all_lines: int
    rows: list[Row]
    lines: list[Line]


def rank_of(request: Request) -> tuple[int, int, str]:
    return -request.total_us, request.end_us, request.trace_id[:MAX_ID_CHARS]


def example_of(request: Request, max_rows: int, max_lines: int, line_bytes: int) -> Example:
    events = _ends([event for event in request.events if event.text], max_lines)
    longest = fair_share([len(event.text) for event in events], line_bytes)
    return Example(
        rank_of(request), _cut(request.trace_id, MAX_ID_CHARS), request.side, _name(request.op), request.outcome,
        request.status, request.end_us, request.total_us, bool(events), request.size_bytes,
        _cut(request.key or "", MAX_ID_CHARS), _name(request.clock), _name(request.client), _name(request.node),
        [_name(peer) for peer in request.peers[:_MAX_PEERS]], request.phases, request.tags, _name(request.culprit),
        [_name(each) for each in request.suspects], len(request.bars), len(request.events),
        [_row(bar) for bar in _longest(request.bars, max_rows)],
        [(event.at_us, event.process.name, _cut(event.text, longest)) for event in events],
    )  # fmt: skip


def without_detail(example: Example) -> Example:
    return example._replace(rows=[], lines=[]) if example.rows or example.lines else example


def fair_share(demands: list[int], supply: int) -> int:
    """The highest cap on each demand with which they all fit."""
    for served, demand in enumerate(sorted(demands)):
        share = supply // (len(demands) - served)
        if demand > share:
            return share
        supply -= demand
    return max(demands, default=0)


def _cut(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[:chars] + "..."


def _name(text: str | None) -> str:
    return _cut(text or "", MAX_NAME_CHARS)


def _row(bar: Bar) -> Row:
    owners = tuple([_name(owner) for owner in bar.owners])
    return Row(bar.depth, bar.label, bar.phase, bar.start_us, bar.took_us, bar.own_us, owners, bool(bar.failed_path))


def _longest(bars: list[Bar], limit: int) -> list[Bar]:
    """No bar is longer than its parent, so what is kept is still a tree."""
    if len(bars) <= limit:
        return bars
    by_length = sorted([(-bar.took_us, at) for at, bar in enumerate(bars)])
    return [bars[at] for at in sorted([at for _, at in by_length[:limit]])]


def _ends(events: list[Event], limit: int) -> list[Event]:
    """Each process's first and last lines: how it began and how it ended, without the retries between."""
    if len(events) <= limit:
        return events
    by_process: dict[str, list[Event]] = {}
    for event in events:
        by_process.setdefault(event.process.key, []).append(event)
    share = max(1, fair_share([len(own) for own in by_process.values()], limit))
    kept: list[Event] = []
    for own in by_process.values():
        own.sort(key=_AT)
        kept += own if len(own) <= share else own[: share // 2] + own[share // 2 - share :]
    return kept[:limit]
