"""A request opened up: its waterfall, and its lines on one corrected timeline."""

from functools import cached_property
from typing import Final, NamedTuple

from kvwatch.base.stamps import STAMP_CHARS
from kvwatch.logs.event import readable
from kvwatch.report.content import Content
from kvwatch.report.examples import Example, ExampleBar, without_detail
from kvwatch.report.limits import PageLimits
from kvwatch.report.tables import phase_shares

# Roughly what the markup takes.
_FIELDS_BYTES: Final = 1000
_BAR_BYTES: Final = 230
_LINE_BYTES: Final = 30
_LEVEL: Final = slice(STAMP_CHARS + len(" | "), STAMP_CHARS + len(" | W"))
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


class Waterfall:
    """All that a page shows of one request. If it is `packed`, it is stored compressed until its row is opened.

    Several tables may list a request that opens only once, so steps and lines are worked out when they are asked for.
    """

    def __init__(self, example: Example, content: Content, packed: bool = False) -> None:
        self.example = example
        self.packed = packed
        self.shares = phase_shares(example.phases)
        self.largest = max(self.shares, key=lambda part: part.us, default=None)
        self._content = content

    @cached_property
    def steps(self) -> list[PlacedBar]:
        bars, whole_us = self.example.bars, max(1, self.example.dot.total_us)
        names = {party: self._content.name(party) or "?" for bar in bars for party in bar.owners}
        short, steps = _shortened(set(names.values())), []
        for bar in bars:
            width = min(100.0, 100 * bar.took_us / whole_us)
            left = max(0.0, min(100 - width, 100 * bar.start_us / whole_us))
            owners = [names[party] for party in bar.owners]
            steps.append(PlacedBar(bar, left, width, " ↔ ".join(owners), " ↔ ".join([short[each] for each in owners])))
        return steps

    @cached_property
    def lines(self) -> list[ShownLine]:
        dot, offsets_us = self.example.dot, self._content.offsets_us
        start_us = dot.end_us - dot.total_us - offsets_us.get(dot.clock, 0)
        return sorted(
            ShownLine(at_us - offsets_us.get(pod, 0) - start_us, text[_LEVEL] in "WEF", readable(text))
            for at_us, pod, text in self.example.lines
        )

    @property
    def corrected(self) -> bool:
        """Whether its lines come from clocks that differ."""
        return len({self._content.offsets_us.get(pod, 0) for _, pod, _ in self.example.lines}) > 1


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
        waterfalls.append(Waterfall(fitting, content, packed=used_bytes > limits.plain_bytes))
    return waterfalls
