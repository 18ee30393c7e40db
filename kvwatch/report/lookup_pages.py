"""The small pages of a daemon or a joiner: a trace, a search, an incident, and the lists of incidents and snapshots."""

import re
import time
from pathlib import Path
from typing import Any, Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.base.text import Text
from kvwatch.changes.change import told_together
from kvwatch.diagnose.request import Request
from kvwatch.incidents import sentences
from kvwatch.incidents.incident import Incident
from kvwatch.report import lanes, markup
from kvwatch.report.content import Content
from kvwatch.report.examples import example_of
from kvwatch.report.kept import KeptData
from kvwatch.report.limits import MAX_ID_CHARS
from kvwatch.report.page_files import SnapshotFile
from kvwatch.report.waterfall import Waterfall
from kvwatch.store.row_ids import SEARCH_LIMIT

MAX_REQUESTS: Final = 100
# Shared by the requests of a trace's page.
MAX_BARS: Final = 2000
MAX_LINES: Final = 4000
MAX_LINE_BYTES: Final = 2_000_000
INCIDENTS_PER_PAGE: Final = 200
SNAPSHOTS_PER_PAGE: Final = 2000
_MAX_CHANGES: Final = 30
_MAX_DIFFERENCES: Final = 5
_BODY: Final = re.compile(rb'<html lang="([\w-]+)".*?<body[^>]*>', re.DOTALL)


def trace_page(trace_id: str, requests: list[Request], content: Content, lang: str, root: str = "../") -> str:
    """With no requests, the page says that the trace is not kept. `content.incidents` are those that it was part of."""
    shown = sorted(sorted(requests, key=lambda each: -each.total_us)[:MAX_REQUESTS], key=lambda each: each.end_us)
    parts = max(1, len(shown))
    examples = [example_of(each, MAX_BARS // parts, MAX_LINES // parts, MAX_LINE_BYTES // parts) for each in shown]
    details = [Waterfall(example, content) for example in examples]
    return _render(
        "trace.html", lang, root, content=content, trace_id=trace_id[:MAX_ID_CHARS], details=details,
        all_requests=len(requests), warnings=content.warnings,
    )  # fmt: skip


def search_page(
    query: str, found: dict[str, list[Request]], incidents: list[Incident], content: Content, lang: str
) -> str:
    """`found` holds the requests by the field that matched."""
    details = {
        field: [Waterfall(example_of(request, 0, 0, 0), content) for request in requests]
        for field, requests in found.items()
        if requests
    }
    return _render(
        "search.html", lang, "", content=content, query=query, found=details, limit=SEARCH_LIMIT,
        incidents=incidents[:INCIDENTS_PER_PAGE], warnings=content.warnings,
    )  # fmt: skip


def incident_page(incident: Incident, kept: KeptData, known: Content, lang: str, tag: str) -> str:
    axis = lanes.axis_around(incident)
    around = kept.surroundings(incident, axis.last_s * SECOND_US, known)
    content = kept.incident_content(incident, known)
    requests = lanes.request_lanes(incident, around.requests, axis, content)
    changes = told_together(each for each in content.changes if each.at_us < axis.last_s * SECOND_US)
    nearest = sorted(changes, key=lambda each: abs(each[0].at_us - incident.start_us))[:_MAX_CHANGES]
    return _render(
        "incident.html", lang, "../", tag=tag, content=content, incident=incident, warnings=around.warnings,
        brief=sentences.brief(incident, lang), axis=axis, requests=requests,
        peak=max((count for lane in requests for count in lane.bins.values()), default=0),
        unread_s=[each for each in around.unread_s if each[1] > axis.first_s],
        workers=lanes.worker_lanes(incident, axis, content),
        changes=[each for each in changes if each in nearest], change_count=len(changes),
        examples=[Waterfall(each, content) for each in content.incident_examples],
        examples_missing=len(set(filter(None, incident.examples))) - len(content.incident_examples),
        differences=around.contrast.differences()[:_MAX_DIFFERENCES],
    )  # fmt: skip


def incidents_page(newest_first: list[Incident], skip: int, lang: str, tag: str, unknown_key: str = "") -> str:
    """`unknown_key` was asked for at /incidents/<key>, and is not kept."""
    skip, end = _page_of(len(newest_first), skip, INCIDENTS_PER_PAGE)
    return _render(
        "incidents.html", lang, "../" if unknown_key else "", incidents=newest_first[skip:end], total=len(newest_first),
        skip=skip, older=end if end < len(newest_first) else 0, unknown_key=unknown_key[:MAX_ID_CHARS], tag=tag,
    )  # fmt: skip


def snapshots_page(
    newest_first: list[SnapshotFile], directory: Path, problem: Text | None, skip: int, lang: str, gone: str = ""
) -> str:
    """`gone` was asked for, and is not there."""
    skip, end = _page_of(len(newest_first), skip, SNAPSHOTS_PER_PAGE)
    days: dict[str, list[tuple[str, SnapshotFile]]] = {}
    for file in newest_first[skip:end]:
        taken = time.localtime(file.taken_s)
        days.setdefault(time.strftime("%Y-%m-%d %z", taken), []).append((time.strftime("%H:%M:%S", taken), file))
    return _render(
        "snapshots.html", lang, "../", days=days, total=len(newest_first), directory=directory, problem=problem,
        older=end if end < len(newest_first) else 0, gone=gone[:MAX_ID_CHARS],
    )  # fmt: skip


def with_menu(snapshot: bytes, lang: str) -> bytes:
    """A snapshot is written to be read from a disk, so it has no links to the other pages."""
    if not (head := _BODY.search(snapshot)):
        return snapshot
    menu = _render("snapshot_menu.html", lang, "../", written_in=head[1].decode())
    return snapshot[: head.end()] + menu.encode() + snapshot[head.end() :]


def _page_of(total: int, skip: int, size: int) -> tuple[int, int]:
    """Where a page of a list begins and ends. Past the end of the list, it is the last page."""
    skip = skip if skip < total else max(0, total - 1) // size * size
    return skip, skip + size


def _render(template: str, lang: str, root: str, **values: Any) -> str:
    return markup.render(template, lang, served=True, root=root, script_words=markup.script_words(lang), **values)
