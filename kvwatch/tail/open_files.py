"""Shares out the process's limit on open files, so that following many logs never takes the last descriptor."""

import resource
from contextlib import suppress
from typing import Final, NamedTuple

_WANTED_LIMIT: Final = 4096
_RESERVED: Final = 32  # standard streams, the event loop, the database, inotify, a snapshot, a directory being listed


class DescriptorShares(NamedTuple):
    """How many descriptors each user may hold at once."""

    tailer: int
    held_files: int  # by those who read lines again, such as a cluster agent
    connections: int


def raise_limit() -> None:
    """Raises the soft limit as far as is useful and the hard limit allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if _useful(soft) < _useful(hard):
        with suppress(OSError, ValueError):  # a sandbox may forbid it; the shares fit any limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (_useful(hard), hard))


def shares() -> DescriptorShares:
    """For the limit as it is now. It can be changed from outside while the process runs."""
    free = _useful(resource.getrlimit(resource.RLIMIT_NOFILE)[0]) - _RESERVED
    return DescriptorShares(max(2, min(256, free // 2)), max(1, min(128, free // 4)), max(2, min(64, free // 4)))


def _useful(limit: int) -> int:
    return _WANTED_LIMIT if limit == resource.RLIM_INFINITY else min(limit, _WANTED_LIMIT)
