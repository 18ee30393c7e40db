"""Tells the user about drift: lines that look like timings, and operations, which kvwatch does not understand."""

from heapq import nlargest
from typing import Final

import structlog

from kvwatch.base.text import Text
from kvwatch.logs.parser import Parser

_MAX_NOTES: Final = 10
_ADVICE: Final = "upgrade kvwatch, or describe the wording in a [[message]] table; `kvwatch check` tries it out"
_KIND: Final = Text(
    "Lines of the kind “{kind}” are not understood, so their time is not split ({count:,} since start-up). "
    "For example: {sample}",
    "无法解析“{kind}”这类日志，其耗时未被拆分（启动以来 {count:,} 条）。例如：{sample}",
)
_MORE_KINDS: Final = Text(
    "Further kinds of line that are not understood: {count:,}. kvwatch's own log has an example of each.",
    "另有 {count:,} 类日志无法解析，kvwatch 自身的日志中有每一类的示例。",
)


class DriftReport:
    """Turns what one parser has counted into warnings and into notes for a page."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._logged: set[str] = set()

    def log_new_kinds(self) -> None:
        """Logs each kind once, with a sample."""
        samples = self._parser.changed_samples
        for kind in sorted(samples.keys() - self._logged):
            self._logged.add(kind)
            structlog.get_logger().warning(
                "message_changed", shape=kind, sample=samples[kind], effect="timing unused", advice=_ADVICE
            )

    def notes(self) -> list[Text]:
        """One note for each of the commonest kinds."""
        counts, samples = self._parser.changed, self._parser.changed_samples
        commonest = nlargest(_MAX_NOTES, counts, key=lambda kind: counts[kind])
        notes = [_KIND.filled(kind=kind, count=counts[kind], sample=samples[kind]) for kind in commonest]
        return notes + ([_MORE_KINDS.filled(count=len(counts) - _MAX_NOTES)] if len(counts) > _MAX_NOTES else [])
