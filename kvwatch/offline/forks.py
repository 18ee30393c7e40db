"""Hands numbered tasks out to forked children. Each child keeps its own state, and sends one result at its end.

`concurrent.futures` cannot return such a result, and its processes outlive a parent that is killed.
"""

import gc
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Final, TypeVar

from kvwatch.base.errors import KvwatchError
from kvwatch.offline.scratch import Scratch

PROCESS_MEMORY_BYTES: Final = 100 << 20  # what the limits of this package allow one process to hold
MAX_CHILDREN: Final = 32

Result = TypeVar("Result")
Advance = Callable[[int], None]
Work = Callable[[Iterator[int], Advance], Result]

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


def run(work: Work[Result], task_count: int, children: int, advance: Advance, scratch: Scratch) -> Iterator[Result]:
    """Calls `work(task numbers, advance)` in each child, or in this process if one child is enough."""
    tasks, children = iter(range(task_count)), min(children, task_count)
    if children > 1 and scratch.share(children):
        yield from _run_forked(work, tasks, children, advance, scratch)
        return
    with _collecting_between(tasks) as numbers:
        result = work(numbers, advance)
    yield result


@contextmanager
def _collecting_between(tasks: Iterator[int]) -> Iterator[Iterator[int]]:
    """Collects garbage only between tasks. During a task, nearly all that it has allocated is still in use."""

    def numbers() -> Iterator[int]:
        for number in tasks:
            yield number
            gc.collect(1)

    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield numbers()
    finally:
        if was_enabled:
            gc.enable()


def _run_forked(
    work: Work[Result], tasks: Iterator[int], children: int, advance: Advance, scratch: Scratch
) -> Iterator[Result]:
    context = multiprocessing.get_context("fork")
    processes = []
    pipes: list[Any] = []
    gc.freeze()  # or each child's first collection would copy every page that it inherited
    try:
        for number in range(children):
            ours, theirs = context.Pipe()
            pipes.append(ours)
            process = context.Process(target=_be_child, args=(work, theirs, pipes, scratch, number), daemon=True)
            process.start()
            processes.append(process)
            theirs.close()
        busy = list(pipes)
        while busy:
            pipe: Any = wait(busy)[0]
            try:
                kind, value = pipe.recv()
                if kind == _NEXT:
                    pipe.send(next(tasks, None))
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


def _be_child(work: Work[Result], pipe: Connection, inherited: list[Connection], scratch: Scratch, number: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its children
    for end in inherited:
        end.close()
    scratch.become(number)

    def next_task() -> Any:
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
            with _collecting_between(iter(next_task, None)) as numbers:
                result = work(numbers, advance)
                pipe.send((_ADVANCE, untold))
                pipe.send((_RESULT, result))
        except KvwatchError as error:
            pipe.send((_REFUSAL, error))
