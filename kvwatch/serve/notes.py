"""What a snapshot's reader should know about the logs behind it."""

from kvwatch.base.text import Text
from kvwatch.live.reader import LiveReader
from kvwatch.logs import kinds


def notes_on(reader: LiveReader, left_out: int) -> list[Text]:
    """`left_out` counts the slow and failed requests that the recorder did not keep."""
    tailer, parser = reader.tailer, reader.parser
    present = {stream.kind for stream in reader.streams.values()}
    has_sdk, has_worker = kinds.SDK_ACCESS in present, bool(present & {kinds.WORKER_INFO, kinds.WORKER_ACCESS})
    skipped = parser.malformed + parser.torn + sum(parser.changed.values())
    early = reader.window.closed["memory"]
    notes = [Text(f"Waiting for {path}.", f"正在等待 {path}。") for path in tailer.missing_paths[:5]]
    notes += [Text(f"Cannot read {path}.", f"无法读取 {path}。") for path in list(tailer.unreadable)[:5]]
    conditional = (
        (
            has_worker and not has_sdk,
            "No SDK access log is mounted, so time outside the worker is not seen.",
            "未挂载 SDK access 日志，看不到 worker 之外的耗时。",
        ),
        (
            has_sdk and not has_worker,
            "No worker log is mounted, so time inside the worker is not split.",
            "未挂载 worker 日志，无法拆分 worker 内部的耗时。",
        ),
        (
            any(process.is_sampling() for process in parser.processes.values()),
            "The datasystem samples its logs, so counts or phases fall short.",
            "datasystem 开启了日志采样，计数或阶段会偏少。",
        ),
        (
            tailer.troubles["gaps"],
            f"Files removed before they were read to their end, since start-up: {tailer.troubles['gaps']:,}.",
            f"启动以来，有 {tailer.troubles['gaps']:,} 个文件在读完之前被删除。",
        ),
        (
            skipped,
            f"Records not understood, since start-up: {skipped:,}.",
            f"启动以来，有 {skipped:,} 条记录无法解析。",
        ),
        (
            early,
            f"Traces closed early to stay within --max-memory, since start-up: {early:,}.",
            f"启动以来，有 {early:,} 条 trace 因 --max-memory 被提前关闭。",
        ),
        (
            left_out,
            f"Slow or failed requests that the recorder left out, since start-up: {left_out:,}.",
            f"启动以来，有 {left_out:,} 个慢请求或失败请求未写入记录器。",
        ),
    )
    return notes + [Text(english, chinese) for holds, english, chinese in conditional if holds]
