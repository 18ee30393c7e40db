"""A request opened up: its waterfall, and its lines on one corrected timeline."""

from typing import Final, NamedTuple

from kvwatch.base.stamps import STAMP_CHARS
from kvwatch.logs.event import readable
from kvwatch.report.content import Content
from kvwatch.report.example import Example, Row, without_detail
from kvwatch.report.limits import PageLimits
from kvwatch.report.tables import Share, shares

# Roughly what the markup takes.
_FIELDS_BYTES: Final = 1000
_ROW_BYTES: Final = 230
_LINE_BYTES: Final = 30
_LEVEL_AT: Final = STAMP_CHARS + len(" | ")


class Step(NamedTuple):
    row: Row
    left: float  # percent of the request
    width: float
    owner: str


class ShownLine(NamedTuple):
    after_us: int  # from the request's start
    warning: bool
    text: str


class Detail(NamedTuple):
    example: Example
    shares: list[Share]
    largest: Share | None
    steps: list[Step]
    lines: list[ShownLine]
    corrected: bool  # its lines come from clocks that differ
    packed: bool


def detail_of(example: Example, offsets_us: dict[str, int], pods: dict[str, str], packed: bool = False) -> Detail:
    whole_us = max(1, example.total_us)
    steps = []
    for row in example.rows:
        width = min(100.0, 100 * row.took_us / whole_us)
        owner = " ↔ ".join(pods.get(party, party) or "?" for party in row.owners)
        steps.append(Step(row, max(0.0, min(100 - width, 100 * row.start_us / whole_us)), width, owner))
    start_us = example.end_us - example.total_us - offsets_us.get(example.clock, 0)
    lines = sorted(
        ShownLine(at_us - offsets_us.get(pod, 0) - start_us, text[_LEVEL_AT : _LEVEL_AT + 1] in "WEF", readable(text))
        for at_us, pod, text in example.lines
    )
    corrected = len({offsets_us.get(pod, 0) for _, pod, _ in example.lines}) > 1
    parts = shares(example.phases)
    return Detail(example, parts, max(parts, key=lambda part: part.us, default=None), steps, lines, corrected, packed)


def details_of(examples: list[Example], room: PageLimits, content: Content) -> list[Detail]:
    """The earlier examples have the first claim on the room."""
    details, used_bytes = [], 0
    for example in examples:
        used_bytes += _FIELDS_BYTES + len(example.rows) * _ROW_BYTES
        used_bytes += sum(len(text) + _LINE_BYTES for _, _, text in example.lines)
        fitting = example if used_bytes <= room.detail_bytes else without_detail(example)
        details.append(detail_of(fitting, content.offsets_us, content.pods, packed=used_bytes > room.plain_bytes))
    return details
