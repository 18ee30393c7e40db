"""A worker's own view of the work that it does for requests that began elsewhere."""

from kvwatch.diagnose import phases
from kvwatch.diagnose.fold import Fold
from kvwatch.diagnose.span import Kind
from kvwatch.logs.message_type import META


def served_work(fold: Fold) -> list[tuple[str, int]]:
    """As (work, microseconds). Work that ran but was too quick to be printed counts as 0."""
    found: list[tuple[str, int]] = []
    masters = pulls = writes = 0
    for serve in fold.serves:
        if serve.hop == META:
            masters += 1
            found.append((phases.SERVED_MASTER, serve.took_us))
            continue
        pulls += 1
        found.append((phases.SERVED_PULL, serve.took_us))
        longest_us = 0
        for write in serve.children + serve.parts:
            if write.kind is Kind.URMA:
                longest_us = max(longest_us, write.took_us)
        if longest_us:
            writes += 1
            found.append((phases.SERVED_URMA, longest_us))
    for _ in range(masters, fold.master_visits):
        found.append((phases.SERVED_MASTER, 0))
    for _ in range(pulls, fold.pull_visits):
        found.append((phases.SERVED_PULL, 0))
    for _ in range(writes, max(pulls, fold.pull_visits)):
        found.append((phases.SERVED_URMA, 0))
    return found
