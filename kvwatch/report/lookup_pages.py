"""The small pages of a daemon or a joiner: one trace, a search, the list of incidents and the list of snapshots."""

import time
from pathlib import Path
from typing import Any, Final

from kvwatch.base.text import Text
from kvwatch.diagnose.request import Request
from kvwatch.incidents.incident import Incident
from kvwatch.report import markup
from kvwatch.report.content import Content
from kvwatch.report.examples import example_of
from kvwatch.report.kept import SEARCH_LIMIT
from kvwatch.report.limits import MAX_ID_CHARS
from kvwatch.report.page_files import SnapshotFile
from kvwatch.report.waterfall import waterfall_of

MAX_REQUESTS: Final = 100
# Shared by the requests of a trace's page.
MAX_BARS: Final = 2000
MAX_LINES: Final = 4000
MAX_LINE_BYTES: Final = 2_000_000
INCIDENTS_PER_PAGE: Final = 200
SNAPSHOTS_PER_PAGE: Final = 2000


def trace_page(trace_id: str, requests: list[Request], content: Content, lang: str, root: str = "../") -> str:
    """With no requests, the page says that the trace is not kept. `content.incidents` are those that it was part of."""
    shown = sorted(sorted(requests, key=lambda each: -each.total_us)[:MAX_REQUESTS], key=lambda each: each.end_us)
    parts = max(1, len(shown))
    examples = [example_of(each, MAX_BARS // parts, MAX_LINES // parts, MAX_LINE_BYTES // parts) for each in shown]
    details = [waterfall_of(example, content) for example in examples]
    return _render(
        "trace.html", lang, root, content=content, trace_id=trace_id[:MAX_ID_CHARS], details=details,
        all_requests=len(requests),
    )  # fmt: skip


def search_page(
    query: str, found: dict[str, list[Request]], incidents: list[Incident], content: Content, lang: str, root: str = ""
) -> str:
    """`found` holds the requests by the field that matched."""
    details = {
        field: [waterfall_of(example_of(request, 0, 0, 0), content) for request in requests]
        for field, requests in found.items()
        if requests
    }
    return _render(
        "search.html", lang, root, content=content, query=query, found=details, limit=SEARCH_LIMIT,
        incidents=incidents[:INCIDENTS_PER_PAGE],
    )  # fmt: skip


def incidents_page(newest_first: list[Incident], skip: int, lang: str, unknown_key: str = "") -> str:
    """`unknown_key` was asked for at /incidents/<key>, and is not kept."""
    end = skip + INCIDENTS_PER_PAGE
    return _render(
        "incidents.html", lang, "../" if unknown_key else "", incidents=newest_first[skip:end], total=len(newest_first),
        older=end if end < len(newest_first) else 0, unknown_key=unknown_key[:MAX_ID_CHARS],
    )  # fmt: skip


def snapshots_page(
    newest_first: list[SnapshotFile], directory: Path, problem: Text | None, skip: int, lang: str
) -> str:
    end = skip + SNAPSHOTS_PER_PAGE
    days: dict[str, list[tuple[str, SnapshotFile]]] = {}
    for file in newest_first[skip:end]:
        taken = time.localtime(file.taken_s)
        days.setdefault(time.strftime("%Y-%m-%d %z", taken), []).append((time.strftime("%H:%M:%S", taken), file))
    return _render(
        "snapshots.html", lang, "../", days=days, total=len(newest_first), directory=directory, problem=problem,
        older=end if end < len(newest_first) else 0,
    )  # fmt: skip


def _render(template: str, lang: str, root: str, **values: Any) -> str:
    return markup.render(template, lang, served=True, root=root, **values)
