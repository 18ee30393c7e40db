"""What the reader of a daemon's page should know about the logs behind it.

The daemon fills in the same `Survey` as the offline commands, so that its page lists the findings of `kvwatch check`.
The notes here are about what only a daemon can lack.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from fnmatch import translate
from glob import escape
from itertools import islice
from typing import Final

from kvwatch.base import formats
from kvwatch.base.text import Text, listed, phrase
from kvwatch.diagnose.access_records import keys_of
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.join.open_trace import OpenTrace
from kvwatch.live.reader import LiveReader
from kvwatch.logs import kinds
from kvwatch.logs.event import Access, Process
from kvwatch.logs.operations import SDK, WORKER
from kvwatch.offline.splitter import INFO
from kvwatch.offline.survey import Coverage, Survey
from kvwatch.report.content import Caveats, Note, WatchedPath
from kvwatch.report.snapshots import HOUR_S, PART_S

_MAX_PATHS: Final = 5
_MAX_WATCHED: Final = 20
_INFO_OF: Final = {kinds.SDK_ACCESS: kinds.SDK_INFO, kinds.WORKER_ACCESS: kinds.WORKER_INFO}
_KIND_NAMES: Final = {
    kinds.SDK_ACCESS: "SDK access",
    kinds.SDK_INFO: "SDK INFO",
    kinds.WORKER_ACCESS: "worker access",
    kinds.WORKER_INFO: "worker INFO",
    kinds.RESOURCE: "resource.log",
}


class LogCoverage:
    """Describes the logs that a daemon follows."""

    def __init__(self, reader: LiveReader, paths: Sequence[str]) -> None:
        self._reader = reader
        self._paths = paths
        self._skipped: Note | None = None
        self._started_s = time.monotonic()

    def note_skipped(self) -> None:
        """Call it after the first scan, if the daemon follows the files that it found from their ends."""
        if size_bytes := sum(max(each.offset, each.size_bytes) for each in self._reader.tailer.positions()):
            text = phrase("note.skipped", time=time.strftime("%Y-%m-%d %H:%M:%S"), size=formats.size(size_bytes))
            self._skipped = Note(text, phrase("note.skipped_advice"))

    def caveats(self, living: list[Process], not_kept: int) -> Caveats:
        """`not_kept` counts the slow and failed requests that the recorder left out."""
        reader, tailer = self._reader, self._reader.tailer
        unreadable = islice(tailer.unreadable.items(), _MAX_PATHS)
        unsupported = islice(tailer.passed_over.items(), _MAX_PATHS)
        warnings = [phrase("note.unreadable", path=path, cause=error.strerror) for path, error in unreadable]
        warnings += [phrase("note.unsupported", path=path, form=form) for path, form in unsupported]

        watched = [WatchedPath(path, self._found_in(path)) for path in self._paths[:_MAX_WATCHED]]
        barren = [each.path for each in watched if each.found in (phrase("note.absent"), phrase("note.empty"))]
        notes = [Note(phrase("note.no_logs", path=path), phrase("note.no_logs_advice")) for path in barren[:_MAX_PATHS]]
        if self._skipped and (time.monotonic() - self._started_s < HOUR_S + PART_S or not reader.records.total()):
            notes.append(self._skipped)
        counts = {
            "note.gaps": tailer.troubles["gaps"],
            "note.closed_early": reader.window.closed["memory"],
            "note.not_kept": not_kept,
        }
        notes += [Note(phrase(key, count=count)) for key, count in counts.items() if count]
        return Caveats(warnings, notes, watched, self._survey(living) if reader.streams else None)

    def _found_in(self, path: str) -> Text:
        if path in self._reader.tailer.missing_paths:
            return phrase("note.absent")
        streams, under_path = self._reader.tailer.streams, _names_under(path)
        found = Counter(stream.kind for name, stream in streams.items() if under_path.match(name))
        names = [f"{name} ×{found[kind]}" for kind, name in _KIND_NAMES.items() if found[kind]]
        return phrase("note.found", kinds=listed(names)) if names else phrase("note.empty")

    def _survey(self, living: list[Process]) -> Survey:
        parser, present = self._reader.parser, {stream.kind for stream in self._reader.streams.values()}
        survey = Survey(
            # Until requests have been counted, an access log stands for one: an idle log is not a missing one.
            requests={SDK: int(kinds.SDK_ACCESS in present), WORKER: int(kinds.WORKER_ACCESS in present)},
            joined=int(kinds.WORKER_ACCESS in present or kinds.WORKER_INFO in present),
            malformed=parser.malformed,
            torn=parser.torn,
            changed=dict(parser.changed),
            changed_samples=dict(parser.changed_samples),
        )
        for process in filter(Process.is_sampling, living):
            sampled, total = survey.sampling.get(process.name, (0, 0))
            survey.sampling[process.name] = sampled + process.sampled, total + process.sampled + process.unsampled
        survey.coverage = {log: Coverage() for log in self._logs()}
        return survey

    def _logs(self) -> set[tuple[str, str]]:
        """Each pod with the roles of its logs. An INFO log that has been quiet so far is known by its directory."""
        streams, logs = self._reader.streams, set()
        present = {(os.path.dirname(name), stream.kind) for name, stream in streams.items()}
        for name, stream in streams.items():
            pods = {process.name for process in stream.writers}
            if stream.kind in _INFO_OF:
                pods = pods or {os.path.dirname(name)}
                logs |= {(pod, stream.kind) for pod in pods}
                if (os.path.dirname(name), _INFO_OF[stream.kind]) not in present:
                    continue
            logs |= {(pod, INFO) for pod in pods if stream.kind != kinds.RESOURCE}
        return logs


def is_troubled_and_waiting(trace: OpenTrace, slow: SlowLimits) -> bool:
    """Whether a slow or failed request is held back for more lines, while healthy ones of its time are counted."""
    if trace.failed:
        return True
    return (
        trace.unexplained_us >= slow.bare_us
        and not trace.is_complete()
        and any(
            isinstance(event, Access) and event.took_us >= slow.of(event.operation.name, keys_of(event))
            for event in trace.events
        )
    )


def _names_under(path: str) -> re.Pattern[str]:
    """Matches the names of the files that a path stands for. `path` is a file, a directory or a glob."""
    patterns = []
    for each in {os.path.abspath(path), os.path.realpath(path)}:
        for glob in (escape(each), each.replace("**/", "*")):
            patterns += [translate(glob), translate(os.path.join(glob, "*"))]
    return re.compile("|".join(patterns))
