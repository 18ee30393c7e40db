"""Moments in a worker's life. Each travels with the records of resource.log, as a record whose text is a *mark*.

A mark is one word. Some have a detail after a space.
"""

import re
from typing import Final

from kvwatch.logs.message_type import HOST_PORT

LAUNCHED: Final = "launched"  # a new process, which may yet fail to start
STARTED: Final = "started"
STOPPING: Final = "stopping"  # a start that fails prints this too
# These two come from the daemon beside the worker.
MISSED: Final = "missed"  # the worker is overdue
UNWATCHED: Final = "unwatched"  # the daemon is ending, so the silence that follows means nothing
# These are facts for the timeline of changes. They say nothing of whether their writer runs.
RELEASE: Final = "release"
FLAGS: Final = "flags"  # `name=value`, a line for each
EVICTING: Final = "evicting"
JOINED: Final = "joined"  # with the address of that node
LEFT: Final = "left"

FACTS: Final = frozenset({RELEASE, FLAGS, EVICTING, JOINED, LEFT})
_MARKS: Final = FACTS | {LAUNCHED, STARTED, STOPPING, MISSED, UNWATCHED}
_MAX_DETAILS: Final = 300
_MAX_VALUE_CHARS: Final = 100
_RELEASE: Final = re.compile(r"Git Commit: ?\[?(\w{1,12})[^;]*(?:; Git Branch: ?(\S{1,60}))?", re.ASCII)
_FLAG: Final = re.compile(rf"^--(\w{{1,80}}=[^\r\n]{{0,{_MAX_VALUE_CHARS}}})", re.ASCII | re.MULTILINE)
_MEMBER: Final = re.compile(rf"(?:Node: |sample=\[|,|address=|target=)({HOST_PORT})", re.ASCII)


def is_mark(text: str) -> bool:
    return text.partition(" ")[0] in _MARKS


def marks_in(mark: str, record: str) -> list[str]:
    """What a record says, whose message has this `mark`."""
    if mark == LAUNCHED:
        flags = flags_in(record)
        return [LAUNCHED, FLAGS + " " + "\n".join(flags)] if flags else [LAUNCHED]
    if mark == RELEASE:
        found = _RELEASE.search(record)
        return [] if found is None else [f"{RELEASE} {found[2] or 'unknown'} ({found[1]})"]
    if mark in (JOINED, LEFT):
        return [f"{mark} {address}" for address in _MEMBER.findall(record)[:_MAX_DETAILS]]
    return [mark]


def flags_in(record: str) -> list[str]:
    return _FLAG.findall(record)[:_MAX_DETAILS]


def telling_spans(mark: str, message: str) -> list[tuple[int, int]]:
    """Where `marks_in` reads a release or members."""
    pattern = _RELEASE if mark == RELEASE else _MEMBER if mark in (JOINED, LEFT) else None
    return [] if pattern is None else [found.span() for found in pattern.finditer(message)]
