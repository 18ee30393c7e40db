"""The page of one trace id: each request that has it, with its waterfall and lines. It needs no script."""

from typing import Final

from kvwatch.base.text import LANGUAGES
from kvwatch.diagnose.request import Request
from kvwatch.report import markup
from kvwatch.report.content import real_offsets
from kvwatch.report.examples import example_of
from kvwatch.report.limits import MAX_ID_CHARS
from kvwatch.report.waterfall import waterfall_of

MAX_REQUESTS: Final = 100
# Shared by the requests of the page.
MAX_BARS: Final = 2000
MAX_LINES: Final = 4000
MAX_LINE_BYTES: Final = 2_000_000


def render(
    trace_id: str,
    requests: list[Request],
    lang: str,
    offsets_us: dict[str, int] | None = None,
    raw_link: bool = False,
    pods: dict[str, str] | None = None,
) -> str:
    """With no requests, the page says that the trace is not kept. `raw_link` offers `?format=log`."""
    shown = sorted(sorted(requests, key=lambda each: -each.total_us)[:MAX_REQUESTS], key=lambda each: each.end_us)
    offsets_us = real_offsets(offsets_us or {})
    parts = max(1, len(shown))
    examples = [example_of(each, MAX_BARS // parts, MAX_LINES // parts, MAX_LINE_BYTES // parts) for each in shown]
    return markup.render(
        "trace.html",
        lang if lang in LANGUAGES else LANGUAGES[0],
        trace_id=trace_id[:MAX_ID_CHARS],
        details=[waterfall_of(example, offsets_us, pods or {}) for example in examples],
        all_requests=len(requests),
        raw_link=raw_link,
    )
