"""What the reader of a daemon's page should know about the logs behind it."""

from typing import Final

from kvwatch.base.text import Text
from kvwatch.live.reader import LiveReader
from kvwatch.logs import kinds
from kvwatch.logs.event import Process

_MAX_PATHS: Final = 5

_MISSING: Final = Text("Waiting for {path}.", "正在等待 {path}。")
_UNREADABLE: Final = Text("Cannot read {path}.", "无法读取 {path}。")
_UNSUPPORTED: Final = Text(
    "{path} is not followed, because of its form ({form}). Give kvwatch the datasystem's own log directory, "
    "or read the file with kvwatch report.",
    "{path} 的格式（{form}）不支持实时跟踪。请改为指定 datasystem 自己的日志目录，或用 kvwatch report 读取该文件。",
)
_NO_SDK_LOG: Final = Text(
    "No SDK access log is mounted, so time outside the worker is not seen.",
    "未挂载 SDK access 日志，看不到 worker 之外的耗时。",
)
_NO_WORKER_LOG: Final = Text(
    "No worker log is mounted, so time inside the worker is not split.",
    "未挂载 worker 日志，无法拆分 worker 内部的耗时。",
)
_SAMPLED: Final = Text(
    "The datasystem samples its logs, so counts or phases fall short.",
    "datasystem 开启了日志采样，计数或阶段会偏少。",
)
_GAPS: Final = Text(
    "Files removed before they were read to their end, since start-up: {count:,}.",
    "启动以来，有 {count:,} 个文件在读完之前被删除。",
)
_NOT_UNDERSTOOD: Final = Text(
    "Records not understood, since start-up: {count:,}.",
    "启动以来，有 {count:,} 条记录无法解析。",
)
_CLOSED_EARLY: Final = Text(
    "Traces closed early to stay within --max-memory, since start-up: {count:,}.",
    "启动以来，有 {count:,} 条 trace 因 --max-memory 被提前关闭。",
)
_NOT_KEPT: Final = Text(
    "Slow or failed requests that the recorder left out, since start-up: {count:,}.",
    "启动以来，有 {count:,} 个慢请求或失败请求未写入记录器。",
)


def notes_on(reader: LiveReader, living: list[Process], not_kept: int) -> list[Text]:
    """`not_kept` counts the slow and failed requests that the recorder left out."""
    tailer, parser = reader.tailer, reader.parser
    notes = [_MISSING.filled(path=path) for path in tailer.missing_paths[:_MAX_PATHS]]
    notes += [_UNREADABLE.filled(path=path) for path in list(tailer.unreadable)[:_MAX_PATHS]]
    notes += [_UNSUPPORTED.filled(path=path, form=form) for path, form in list(tailer.passed_over.items())[:_MAX_PATHS]]

    present = {stream.kind for stream in reader.streams.values()}
    has_sdk, has_worker = kinds.SDK_ACCESS in present, bool(present & {kinds.WORKER_INFO, kinds.WORKER_ACCESS})
    if has_sdk != has_worker:
        notes.append(_NO_WORKER_LOG if has_sdk else _NO_SDK_LOG)
    if any(process.is_sampling() for process in living):
        notes.append(_SAMPLED)

    counts = {
        _GAPS: tailer.troubles["gaps"],
        _NOT_UNDERSTOOD: parser.malformed + parser.torn + sum(parser.changed.values()),
        _CLOSED_EARLY: reader.window.closed["memory"],
        _NOT_KEPT: not_kept,
    }
    return notes + [note.filled(count=count) for note, count in counts.items() if count]
