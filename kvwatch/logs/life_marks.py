"""Moments in a worker's life. Each travels with the records of resource.log, as a record whose text is one word."""

from typing import Final

LAUNCHED: Final = "launched"  # a new process, which may yet fail to start
STARTED: Final = "started"
STOPPING: Final = "stopping"  # a start that fails prints this too
# These two come from the daemon beside the worker.
MISSED: Final = "missed"  # the worker is overdue
UNWATCHED: Final = "unwatched"  # the daemon is ending, so the silence that follows means nothing

MARKS: Final = frozenset({LAUNCHED, STARTED, STOPPING, MISSED, UNWATCHED})
# By the name of the message.
LOGGED_MARKS: Final = {
    "worker_launched": LAUNCHED,
    "worker_started": STARTED,
    "worker_stopping": STOPPING,
    "cluster_stopping": STOPPING,
}
