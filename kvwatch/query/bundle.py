"""`bundle`: one archive with a verdict, its report, and enough lines for kvwatch to reach that verdict again.

How many lines are enough is found by trying: an excerpt is written, and judged as its reader will judge it. If the
verdict differs, a wider one is tried.
"""

import math
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Final, Self

import msgspec
from msgspec.structs import replace

from kvwatch import __version__
from kvwatch.base.errors import KvwatchError
from kvwatch.base.stamps import SECOND_US, format_stamp
from kvwatch.base.text import printable
from kvwatch.base.units import duration_text
from kvwatch.changes.change import Change, ChangeKind
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.incidents.incident import Incident
from kvwatch.logs import site_messages
from kvwatch.offline.analyse import Logs, open_logs
from kvwatch.offline.focus import Focus
from kvwatch.offline.times import Moment, TimeRange, TimeZones
from kvwatch.query.excerpt import Excerpt, Extent
from kvwatch.query.incident_list import found_in, kept_in, overlapping
from kvwatch.query.redaction import Redactor, harmless_flags
from kvwatch.query.report_content import ReportReducer, content_of_logs, report_content
from kvwatch.query.selection import OccurringValues, Selection
from kvwatch.query.sources import LogSource, Source, StoreSource
from kvwatch.report import page
from kvwatch.report.content import Content

BUNDLE_VERSION: Final = 1
ROOT: Final = "kvwatch-bundle"
# Seconds of context before and after the chosen time. The detector learns what is normal from the time before.
_MARGINS_S: Final = ((15, 10), (40, 25), (120, 30), (700, 70))
_TOP_N: Final = 50
_THINNED_TRIES: Final = 2
_USUAL_COMPRESSION: Final = 9


@dataclass
class BundleOptions:
    """What the user asked for. `incident` is a key, or a number from 1 in the order of `kvwatch incidents`."""

    incident: str | None
    redact: bool
    target_bytes: int
    memory_bytes: int | None
    lang: str


@dataclass
class Contents:
    """What went into a bundle. `same_verdict` says whether its lines give the `incidents` of the whole input."""

    incidents: list[Incident]
    since_us: int
    until_us: int
    cut: Extent
    records: int = 0
    thinning: int = 1  # of the cut, and of a bundle that it was cut from
    same_verdict: bool = False
    kept_only: bool = False


class _ReportAndExcerpt(ReportReducer):
    """One pass over the logs gives both."""

    def __init__(self, logs: Logs, new_excerpt: Callable[[], Excerpt]) -> None:
        super().__init__(logs, _TOP_N)
        self.excerpt = new_excerpt()
        self.observe_trace = self.excerpt.observe_trace

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.excerpt.merge(other.excerpt)


class Bundler:
    """Fills the empty directory `home`."""

    def __init__(self, source: Source, options: BundleOptions, zones: TimeZones, home: Path) -> None:
        self._source = source
        self._options = options
        self._zones = zones
        self._home = home
        self._logs = home / "logs"
        self._redactor = Redactor() if options.redact else None

    def fill(self) -> Contents:
        source, contents = self._source, self._choose()
        if isinstance(source, StoreSource):
            report = self._cut_store(source, contents)
        else:
            report = (self._cut_redacted if self._options.redact else self._cut_logs)(source, contents)
        if self._options.redact:
            contents.incidents = [
                replace(each, changes=list(map(_redacted, each.changes))) for each in contents.incidents
            ]
        (self._home / "report.html").write_bytes(page.render(report, self._options.lang, page.PageForm.ALONE))
        (self._home / "verdict.json").write_bytes(msgspec.json.format(msgspec.json.encode(self.fields(contents))))
        (self._home / "README.txt").write_text("\n\n".join(self._readme(contents)) + "\n", encoding="utf-8")
        return contents

    def fields(self, contents: Contents) -> dict[str, Any]:
        return {
            "version": BUNDLE_VERSION,
            "kvwatch": __version__,
            "since": format_stamp(contents.since_us),
            "until": format_stamp(contents.until_us),
            "slow": slow_arguments(self._source.slow),
            "records": contents.records,
            "thinning": contents.thinning,
            "redacted": self._options.redact,
            "kept_only": contents.kept_only,
            "same_verdict": contents.same_verdict,
            "incidents": [incident.as_json(self._options.lang) for incident in contents.incidents],
        }

    def _choose(self) -> Contents:
        """The incidents and the time that were asked for. If nothing was, all incidents; if there is none, all."""
        source, asked = self._source, self._source.time_range
        if asked.needs_logs and isinstance(source, LogSource):
            # The span depends on how the clocks differ, which any pass shows.
            source.reduce(partial(OccurringValues, Selection(), source.directory), Focus(totals_only=True))
        first_us, last_us = source.span_us
        since_us, until_us = asked.resolve(first_us, last_us)
        if isinstance(source, StoreSource):
            incidents = kept_in(source, Selection())
        else:
            before_us, after_us = (seconds * SECOND_US for seconds in _MARGINS_S[-1])
            source.time_range = _range(since_us and since_us - before_us, until_us and until_us + after_us)
            incidents = overlapping(found_in(source).incidents, since_us, until_us)
        if self._options.incident is not None:
            incidents, since_us, until_us = [_incident_called(self._options.incident, incidents)], None, None
        if incidents and since_us is None and until_us is None:
            since_us, until_us = min(each.start_us for each in incidents), max(each.end_us for each in incidents)
        since_us, until_us = max(since_us or 0, first_us), min(until_us or last_us + 1, last_us + 1)
        if since_us >= until_us:
            raise KvwatchError(
                f"nothing lies in that time; the records run from {format_stamp(first_us)} to {format_stamp(last_us)}"
            )
        # An incident that only reaches into the time is taken whole.
        cut = Extent(
            min([since_us, *(each.start_us for each in incidents)]),
            max([until_us, *(each.end_us for each in incidents)]),
        )
        return Contents(incidents, since_us, until_us, cut, kept_only=source.kept_only)

    def _cut_logs(self, source: LogSource, contents: Contents) -> Content:
        """Returns the report."""
        for cut in self._cuts(source, contents):
            source.time_range = _range(cut.since_us, cut.until_us)
            gathered = source.reduce(partial(_ReportAndExcerpt, source.logs, self._new_excerpt(cut)))
            self._try(gathered.excerpt, contents)
        return content_of_logs(source, gathered, self._zones)

    def _cut_redacted(self, source: LogSource, contents: Contents) -> Content:
        """The report shows keys, so it is made from redacted lines: from all of them, for true figures."""
        for cut in self._cuts(source, contents):
            report = self._try(source.reduce(self._new_excerpt(cut)), contents)
        if report is not None:
            return report
        with tempfile.TemporaryDirectory(prefix="kvwatch-") as whole:
            excerpt = source.reduce(self._new_excerpt(cut._replace(thinning=1)))
            excerpt.write(Path(whole, "logs"), source.logs.survey.thinning)
            with self._opened(Path(whole, "logs")) as redacted:
                return report_content(redacted, self._zones, _TOP_N)

    def _cut_store(self, source: StoreSource, contents: Contents) -> Content:
        source.time_range = _range(contents.cut.since_us, contents.cut.until_us)
        excerpt = self._new_excerpt(contents.cut)()
        for request in source.requests(lambda request: True):
            excerpt.add(request.events)
        return self._try(excerpt, contents) or report_content(source, self._zones, _TOP_N)

    def _new_excerpt(self, cut: Extent) -> Callable[[], Excerpt]:
        return partial(Excerpt, self._source.scratch, cut, dict(self._source.offsets), self._redactor)

    def _cuts(self, source: LogSource, contents: Contents) -> Iterator[Extent]:
        """Until one gives the same verdict. The smallest come first: thinned if need be, then with all traffic."""
        survey, core, whole, thinned = source.logs.survey, contents.cut, [], []
        reach_us = max(map(abs, survey.offsets.values()), default=0) + SECOND_US
        bytes_per_us = sum(file.size_bytes for file in survey.log_files) / max(survey.last_us - survey.first_us, 1)
        for before_s, after_s in _MARGINS_S:
            since_us = max(core.since_us - before_s * SECOND_US, survey.first_us - reach_us)
            until_us = min(core.until_us + after_s * SECOND_US, survey.last_us + reach_us)
            covered_us = min(until_us, survey.last_us) - max(since_us, survey.first_us)
            thinning = math.ceil(covered_us * bytes_per_us / _USUAL_COMPRESSION / self._options.target_bytes)
            whole.append(Extent(since_us, until_us))
            thinned.append(Extent(since_us, until_us, max(thinning, 1)))
        for cut in dict.fromkeys([*thinned[:_THINNED_TRIES], *whole]):
            if not contents.same_verdict:
                contents.cut, contents.thinning = cut, math.lcm(cut.thinning, survey.thinning)
                yield cut

    def _try(self, excerpt: Excerpt, contents: Contents) -> Content | None:
        """Writes the lines, and sets `same_verdict`. If the report is to be made from them, one pass gives both."""
        shutil.rmtree(self._logs, ignore_errors=True)
        contents.records = excerpt.write(self._logs, 0 if contents.kept_only else contents.thinning)
        if not contents.records:
            raise KvwatchError("there are no records in that time")
        is_reported = self._options.redact and contents.cut.thinning == 1
        with self._opened(self._logs) as lines:
            report = report_content(lines, self._zones, _TOP_N) if is_reported else None
            found = (report or found_in(lines)).incidents
        wanted = {_verdict(incident) for incident in contents.incidents}
        within = {_verdict(incident) for incident in overlapping(found, contents.since_us, contents.until_us)}
        contents.same_verdict = wanted <= within if self._options.incident else wanted == within
        return report

    @contextmanager
    def _opened(self, directory: Path) -> Iterator[LogSource]:
        with open_logs([str(directory)], max_memory_bytes=self._options.memory_bytes) as logs:
            yield LogSource(logs, [], self._source.slow, TimeRange(), lambda survey: None)

    def _readme(self, contents: Contents) -> Iterator[str]:
        lang, slow = self._options.lang, "".join(f" --slow {each}" for each in slow_arguments(self._source.slow))
        since, until = (format_stamp(at_us)[:19] for at_us in (contents.since_us, contents.until_us))
        yield f"Evidence from {since} to {until}, by kvwatch {__version__}."
        for each in contents.incidents:
            yield "\n  ".join(map(printable, [each.summary(lang), *each.details(lang)]))
        if not contents.incidents:
            yield "kvwatch found no incident in this time."
        yield (
            "report.html opens in any browser. verdict.json has the verdict for programs. logs/ has the lines.\n"
            f"Every kvwatch command reads the archive as it is:\n  kvwatch incidents ARCHIVE{printable(slow)}"
        )
        yield from caveats(contents)
        if self._options.redact:
            yield "Keys are replaced by aliases. A * stands for text that is not known to be harmless."
        if site_messages.installed():
            yield f"Reading it needs these [[message]] rows of the sender: {', '.join(site_messages.installed())}."


def caveats(contents: Contents) -> Iterator[str]:
    if contents.kept_only:
        yield (
            "A daemon keeps only slow and failed requests, so the lines lack healthy traffic and resource.log. "
            "The verdict is the daemon's own. For lines that prove it, make the bundle from the logs' PATHs."
        )
    elif not contents.same_verdict:
        yield "The lines alone give another verdict than the whole logs did. verdict.json has that of the whole logs."
    if contents.thinning > 1:
        yield (
            f"To stay small, the lines hold only 1 in {contents.thinning} healthy requests, so rates and "
            "percentiles from them are wrong. A larger --target-size keeps more."
        )


def slow_arguments(slow: SlowLimits) -> list[str]:
    bare = [] if slow.given_us is None else [duration_text(slow.given_us)]
    return bare + [f"{op}={duration_text(limit_us)}" for op, limit_us in slow.by_op.items()]


def write_archive(home: Path, file: BinaryIO) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        member.mode = 0o755 if member.isdir() else 0o644
        return member

    with tarfile.open("", "w:gz", file, compresslevel=6) as archive:
        archive.add(home, ROOT, filter=anonymous)


def is_bundle(path: Path) -> bool:
    try:
        with closing(tarfile.open(path, "r:gz")) as archive:
            first = archive.next()
    except (OSError, EOFError, tarfile.TarError):
        return False
    return first is not None and first.name == ROOT


def _range(since_us: int | None, until_us: int | None) -> TimeRange:
    return TimeRange(*(None if at_us is None else Moment(TimeZones(), max(at_us, 0)) for at_us in (since_us, until_us)))


def _redacted(change: Change) -> Change:
    if change.kind is not ChangeKind.FLAGS:
        return change
    return replace(change, before=harmless_flags(change.before), after=harmless_flags(change.after))


def _verdict(incident: Incident) -> tuple[object, ...]:
    return incident.culprit, tuple(incident.suspects), incident.cause, incident.phase


def _incident_called(typed: str, incidents: Sequence[Incident]) -> Incident:
    for number, incident in enumerate(incidents, start=1):
        if typed in (incident.key, str(number)):
            return incident
    raise KvwatchError(
        f"--incident: {typed!r} is neither the key nor the number of one of the {len(incidents)} incidents"
    )
