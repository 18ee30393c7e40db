"""A request opened up: its waterfall, and its lines on one corrected timeline."""

from typing import Final, NamedTuple

from kvwatch.base.stamps import STAMP_CHARS
from kvwatch.logs.event import readable
from kvwatch.report.content import Content
from kvwatch.report.examples import Example, ExampleBar, without_detail
from kvwatch.report.limits import PageLimits
from kvwatch.report.tables import PhaseShare, phase_shares

# Roughly what the markup takes.
_FIELDS_BYTES: Final = 1000
_BAR_BYTES: Final = 230
_LINE_BYTES: Final = 30
_LEVEL_AT: Final = STAMP_CHARS + len(" | ")
_MAX_OWNER_CHARS: Final = 22


class PlacedBar(NamedTuple):
    """A bar of a waterfall, with its place on the page."""

    bar: ExampleBar
    left: float  # percent of the request
    width: float
    owner: str
    short_owner: str


class ShownLine(NamedTuple):
    """A log line under a waterfall."""

    after_us: int  # from the request's start
    warning: bool
    text: str


class Waterfall(NamedTuple):
    """All that a page shows of one request."""

    example: Example
    shares: list[PhaseShare]
    largest: PhaseShare | None
    steps: list[PlacedBar]
    lines: list[ShownLine]
    corrected: bool  # its lines come from clocks that differ
    packed: bool  # it is stored compressed, until its row is opened


def waterfall_of(example: Example, content: Content, packed: bool = False) -> Waterfall:
    dot, offsets_us = example.dot, content.offsets_us
    whole_us = max(1, dot.total_us)
    steps = []
    short = _shortened({content.name(party) or "?" for bar in example.bars for party in bar.owners})
    for bar in example.bars:
        width = min(100.0, 100 * bar.took_us / whole_us)
        left = max(0.0, min(100 - width, 100 * bar.start_us / whole_us))
        names = [content.name(party) or "?" for party in bar.owners]
        steps.append(PlacedBar(bar, left, width, " ↔ ".join(names), " ↔ ".join(short[name] for name in names)))
    start_us = dot.end_us - dot.total_us - offsets_us.get(dot.clock, 0)
    lines = sorted(
        ShownLine(at_us - offsets_us.get(pod, 0) - start_us, text[_LEVEL_AT : _LEVEL_AT + 1] in "WEF", readable(text))
        for at_us, pod, text in example.lines
    )
    corrected = len({offsets_us.get(pod, 0) for _, pod, _ in example.lines}) > 1
    parts = phase_shares(example.phases)
    largest = max(parts, key=lambda part: part.us, default=None)
    return Waterfall(example, parts, largest, steps, lines, corrected, packed)


def _shortened(names: set[str]) -> dict[str, str]:
    """Long names lose their middle, unless two would then look the same."""
    short = {name: f"{name[:4]}…{name[-10:]}" if len(name) > _MAX_OWNER_CHARS else name for name in names}
    return short if len(set(short.values())) == len(names) else {name: name for name in names}


def waterfalls_of(examples: list[Example], limits: PageLimits, content: Content) -> list[Waterfall]:
    """The earlier examples have the first claim on the room."""
    waterfalls, used_bytes = [], 0
    for example in examples:
        used_bytes += _FIELDS_BYTES + len(example.bars) * _BAR_BYTES
        used_bytes += sum(len(text) + _LINE_BYTES for _, _, text in example.lines)
        fitting = example if used_bytes <= limits.detail_bytes else without_detail(example)
        waterfalls.append(waterfall_of(fitting, content, packed=used_bytes > limits.plain_bytes))
    return waterfalls
