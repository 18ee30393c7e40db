"""Keeps true the diagnoser's list of processes whose INFO log is being read.

A pod is blamed for time that no line explains only if its INFO log is read. The parser notes when that begins. This
module notes when it ends, because the file is gone or unreadable, and carries the list across a restart.
"""

import os
from typing import Final

import msgspec

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.diagnose.directory import Directory
from kvwatch.live.reader import LiveReader
from kvwatch.logs import kinds
from kvwatch.logs.event import Process

_ATTACHMENT: Final = "info_logs"
_MAX_PROCESSES: Final = 4096

_Saved = list[tuple[str, bytes, int]]  # a process's key, its log's path, and the time of its earliest INFO record


class InfoLogs:
    """Knows which stream holds each process's INFO log."""

    def __init__(self, reader: LiveReader, directory: Directory, grace_s: float) -> None:
        """A log that has gone still counts for `grace_s`, while the traces that it added to are closed."""
        self._reader = reader
        self._directory = directory
        self._grace_s = grace_s
        self._stream_of = BoundedMap[str, str](_MAX_PROCESSES)  # by process key
        self._lost_s: dict[str, float] = {}  # since when each stream has not been readable

    def note_block(self, source: int, writers: list[Process]) -> None:
        """`writers` wrote a block of the file with this source number."""
        tailer = self._reader.tailer
        stream = tailer.streams.get(tailer.stream_name(source))
        if stream is not None and stream.kind in (kinds.WORKER_INFO, kinds.SDK_INFO):
            for process in writers:
                self._stream_of[process.key] = stream.name

    def forget_lost(self, now_s: float) -> None:
        lost = [name for name in set(self._stream_of.values()) if not self._is_read(name)]
        self._lost_s = {name: self._lost_s.get(name, now_s) for name in lost}
        if overdue := {name for name, since_s in self._lost_s.items() if now_s - since_s >= self._grace_s}:
            keys = {key for key, name in self._stream_of.items() if name in overdue}
            for key in keys:
                del self._stream_of[key]
                self._directory.info_logs.pop(key, None)
            for process in self._reader.processes():
                if process.key in keys:
                    process.info_from_us = 0  # or the directory would learn it again

    def save(self) -> dict[str, bytes]:
        """An attachment for a checkpoint. A healthy worker logs little, so the next process would be slow to learn."""
        from_us = self._directory.info_logs
        saved = [(key, os.fsencode(name), from_us[key]) for key, name in self._stream_of.items() if key in from_us]
        return {_ATTACHMENT: msgspec.msgpack.encode(saved)}

    def restore(self, attachments: dict[str, bytes]) -> None:
        """Call it after the first scan. The daemon may have been given other paths this time."""
        if _ATTACHMENT in attachments:
            for key, path, from_us in msgspec.msgpack.decode(attachments[_ATTACHMENT], type=_Saved):
                self._stream_of[key] = os.fsdecode(path)
                if self._is_read(self._stream_of[key]):
                    self._directory.add_info_log(key, from_us)

    def _is_read(self, stream: str) -> bool:
        return stream in self._reader.tailer.streams and stream not in self._reader.tailer.unreadable
