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

from kvwatch.base.text import Text
from kvwatch.base.units import size_text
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
_FOUND: Final = Text("Logs: {kinds}", "日志：{kinds}")
_ABSENT: Final = Text("Nothing: it does not exist yet", "无：该路径尚不存在")
_EMPTY: Final = Text("No datasystem log yet", "尚无 datasystem 日志")
_NO_LOGS: Final = Note(
    Text("There is no datasystem log in {path}.", "{path} 中没有 datasystem 日志。"),
    Text("kvwatch keeps looking. Check the path and its mount.", "kvwatch 会继续查找。请检查路径及其挂载。"),
)
_UNREADABLE: Final = Text("Cannot read {path}: {cause}.", "无法读取 {path}：{cause}。")
_UNSUPPORTED: Final = Text(
    "{path} is not followed, because of its form ({form}). Give kvwatch the datasystem's own log directory, "
    "or read the file with kvwatch report.",
    "{path} 的格式（{form}）不支持实时跟踪。请改为指定 datasystem 自己的日志目录，或用 kvwatch report 读取该文件。",
)
_SKIPPED: Final = Note(
    Text(
        "What was logged before kvwatch started at {time} was skipped: {size}.",
        "kvwatch 于 {time} 启动，此前的日志已跳过：{size}。",
    ),
    Text(
        "Read it with kvwatch report, or start with --from-start and a new --state-dir.",
        "可用 kvwatch report 读取，或以 --from-start 和新的 --state-dir 启动。",
    ),
)
_GAPS: Final = Text(
    "Files removed before they were read to their end, since start-up: {count:,}.",
    "启动以来，有 {count:,} 个文件在读完之前被删除。",
)
_CLOSED_EARLY: Final = Text(
    "Traces closed early to stay within --max-memory, since start-up: {count:,}.",
    "启动以来，有 {count:,} 条 trace 因 --max-memory 被提前关闭。",
)
_NOT_KEPT: Final = Text(
    "Slow or failed requests that the recorder left out, since start-up: {count:,}.",
    "启动以来，有 {count:,} 个慢请求或失败请求未写入记录器。",
)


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
            text = _SKIPPED.text.filled(time=time.strftime("%Y-%m-%d %H:%M:%S"), size=size_text(size_bytes))
            self._skipped = _SKIPPED._replace(text=text)

    def caveats(self, living: list[Process], not_kept: int) -> Caveats:
        """`not_kept` counts the slow and failed requests that the recorder left out."""
        reader, tailer = self._reader, self._reader.tailer
        unreadable, unsupported = (
            islice(tailer.unreadable.items(), _MAX_PATHS),
            islice(tailer.passed_over.items(), _MAX_PATHS),
        )
        warnings = [_UNREADABLE.filled(path=path, cause=error.strerror) for path, error in unreadable]
        warnings += [_UNSUPPORTED.filled(path=path, form=form) for path, form in unsupported]

        watched = [WatchedPath(path, self._found_in(path)) for path in self._paths[:_MAX_WATCHED]]
        barren = [each.path for each in watched if each.found in (_ABSENT, _EMPTY)][:_MAX_PATHS]
        notes = [_NO_LOGS._replace(text=_NO_LOGS.text.filled(path=path)) for path in barren]
        if self._skipped and (time.monotonic() - self._started_s < HOUR_S + PART_S or not reader.records.total()):
            notes.append(self._skipped)
        counts = {_GAPS: tailer.troubles["gaps"], _CLOSED_EARLY: reader.window.closed["memory"], _NOT_KEPT: not_kept}
        notes += [Note(text.filled(count=count)) for text, count in counts.items() if count]
        return Caveats(warnings, notes, watched, self._survey(living) if reader.streams else None)

    def _found_in(self, path: str) -> Text:
        if path in self._reader.tailer.missing_paths:
            return _ABSENT
        streams, under_path = self._reader.tailer.streams, _names_under(path)
        found = Counter(stream.kind for name, stream in streams.items() if under_path.match(name))
        listed = [f"{name} ×{found[kind]}" for kind, name in _KIND_NAMES.items() if found[kind]]
        return _FOUND.filled(kinds=", ".join(listed)) if listed else _EMPTY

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
