"""Hands tasks out to forked children. Each child keeps its own state, and sends one result at its end.

`concurrent.futures` cannot return such a result, and its processes outlive a parent that is killed.
"""

import gc
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Final, TypeVar

from kvwatch.base.errors import KvwatchError
from kvwatch.offline.scratch import Scratch

PROCESS_MEMORY_BYTES: Final = 100 << 20  # what the limits of this package allow one process to hold
MAX_CHILDREN: Final = 32
WORTH_A_CHILD_BYTES: Final = 2 << 20  # less work than this is done before a child has started

Task = TypeVar("Task")
Result = TypeVar("Result")
Advance = Callable[[int], None]
Work = Callable[[Iterator[Task], Advance], Result]
Progress = Callable[[str, int, int], None]  # stage, done, total; a pipe has total 0, and stage "" ends a stage

_PROGRESS_EVERY_S: Final = 0.1  # each message wakes the parent, on a core that a child wants
_NEXT, _ADVANCE, _RESULT, _REFUSAL = range(4)


def child_count(max_memory_bytes: int | None) -> int:
    """One child for each core, or fewer if the memory budget does not cover them and their parent."""
    cores = min(_usable_cores(), MAX_CHILDREN)
    if max_memory_bytes is None:
        return cores
    return max(1, min(cores, max_memory_bytes // PROCESS_MEMORY_BYTES - 1))


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container's quota; "max" where there is none
        quota_us, period_us = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota_us) / int(period_us)))
    return cores


class Children:
    """Runs the stages of a read on as many cores as the memory budget covers, and reports their progress."""

    def __init__(self, scratch: Scratch, max_memory_bytes: int | None = None, progress: Progress | None = None) -> None:
        self.scratch = scratch
        self.max_memory_bytes = max_memory_bytes
        self._count = child_count(max_memory_bytes)
        self.budget_bytes = max_memory_bytes or (self._count + 1) * PROCESS_MEMORY_BYTES
        self._progress: Progress = progress or (lambda stage, done, total: None)

    def run(
        self, stage: str, work: Work[Task, Result], tasks: Sequence[Task], total_bytes: int, extra_bytes: int = 0
    ) -> Iterator[Result]:
        """Calls `work(its tasks, advance)` in each child, or in this process if one child is enough.

        `extra_bytes` is the memory that each child may need beyond the usual.
        """
        done_bytes = 0

        def advance(amount: int) -> None:
            nonlocal done_bytes
            done_bytes += amount
            self._progress(stage, done_bytes, total_bytes)

        affordable = (self.budget_bytes - PROCESS_MEMORY_BYTES) // (PROCESS_MEMORY_BYTES + extra_bytes)
        count = min(self._count, affordable, len(tasks), total_bytes // WORTH_A_CHILD_BYTES)
        if count > 1 and self.scratch.share(count):
            yield from self._run_forked(work, tasks, count, advance)
        else:
            yield _without_gc(work, iter(tasks), advance)
        self._progress("", done_bytes, total_bytes)

    def _run_forked(
        self, work: Work[Task, Result], tasks: Sequence[Task], count: int, advance: Advance
    ) -> Iterator[Result]:
        context, numbers = multiprocessing.get_context("fork"), iter(range(len(tasks)))
        processes = []
        pipes: list[Any] = []
        gc.freeze()  # or each child's first collection would copy every page that it inherited
        try:
            for number in range(count):
                ours, theirs = context.Pipe()
                pipes.append(ours)
                process = context.Process(target=self._be_child, args=(number, work, tasks, theirs, pipes), daemon=True)
                process.start()
                processes.append(process)
                theirs.close()
            busy = list(pipes)
            while busy:
                pipe: Any = wait(busy)[0]
                try:
                    kind, value = pipe.recv()
                    if kind == _NEXT:
                        pipe.send(next(numbers, None))
                except (EOFError, OSError):
                    raise KvwatchError("a child process died; if memory ran out, give a lower --max-memory") from None
                if kind == _ADVANCE:
                    advance(value)
                elif kind == _REFUSAL:
                    raise value
                elif kind == _RESULT:
                    busy.remove(pipe)
                    yield value
        finally:
            gc.unfreeze()
            for process in processes:
                process.kill()
                process.join()
            for pipe in pipes:
                pipe.close()

    def _be_child(
        self, number: int, work: Work[Task, Result], tasks: Sequence[Task], pipe: Connection, inherited: list[Any]
    ) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its children
        for end in inherited:
            end.close()
        self.scratch.become(number)
        gc.disable()  # also while the result is sent

        def next_number() -> Any:
            pipe.send((_NEXT, None))
            return pipe.recv()

        untold, told_s = 0, 0.0

        def advance(amount: int) -> None:
            nonlocal untold, told_s
            untold += amount
            if time.monotonic() - told_s >= _PROGRESS_EVERY_S:
                pipe.send((_ADVANCE, untold))
                untold, told_s = 0, time.monotonic()

        with suppress(EOFError, ConnectionError):  # the parent is gone
            try:
                result = _without_gc(work, (tasks[each] for each in iter(next_number, None)), advance)
                pipe.send((_ADVANCE, untold))
                pipe.send((_RESULT, result))
            except KvwatchError as error:
                pipe.send((_REFUSAL, error))


def _without_gc(work: Work[Task, Result], tasks: Iterator[Task], advance: Advance) -> Result:
    """Collects garbage only between tasks. During a task, nearly all that it has allocated is still in use."""

    def collecting() -> Iterator[Task]:
        for task in tasks:
            yield task
            gc.collect(1)

    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return work(collecting(), advance)
    finally:
        if was_enabled:
            gc.enable()
