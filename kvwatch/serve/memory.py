"""Keeps the memory of a long-running process flat."""

import asyncio
import ctypes
import gc
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Final, TypeVar

_M_ARENA_MAX: Final = -8  # as glibc's malloc.h has it
_ALLOCATIONS_PER_COLLECTION: Final = 2_000_000
_TIDY_S: Final = 30

_Result = TypeVar("_Result")


class PageThread(ThreadPoolExecutor):
    """One thread that makes pages. Templates and views leave large cycles behind, so it collects after each job."""

    def __init__(self, name: str) -> None:
        super().__init__(1, name)

    def submit(self, job: Callable[..., _Result], /, *arguments: Any, **options: Any) -> Future[_Result]:
        def run() -> _Result:
            try:
                return job(*arguments, **options)
            finally:
                gc.collect(1)

        return super().submit(run)


def set_up() -> None:
    """Call it before any thread starts, since glibc would keep freed memory for each thread apart."""
    _call_glibc("mallopt", _M_ARENA_MAX, 1)
    gc.freeze()  # the modules that are loaded by now stay for good, so the collector need not walk them
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def leave() -> None:
    """Call it when the process is about to end, so that Python does not search its memory for garbage first."""
    gc.freeze()


async def keep_tidy() -> None:
    """Collects cycles, and gives freed memory back to the system.

    It goes by the clock, and not by the count of allocations. Events come and go by the million and hold no cycles,
    so a low count would walk them over and over.
    """
    while True:
        await asyncio.sleep(_TIDY_S)
        gc.collect()
        _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    """Other C libraries lack these functions, and have no need of them."""
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)
