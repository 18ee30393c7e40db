"""Keeps the memory of a long-running process flat."""

import asyncio
import ctypes
import gc
from typing import Final

_M_ARENA_MAX: Final = -8  # as glibc's malloc.h has it
_ALLOCATIONS_PER_COLLECTION: Final = 2_000_000
_YOUNG_COLLECTION_S: Final = 2
_YOUNG_COLLECTIONS_PER_FULL: Final = 15


def set_up() -> None:
    """Call it before any thread starts, since glibc would keep freed memory for each thread apart."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # other C libraries have no arenas
        mallopt(_M_ARENA_MAX, 1)
    gc.freeze()  # the modules that are loaded by now stay for good, so the collector need not walk them
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def leave() -> None:
    """Call it when the process is about to end, so that Python does not search its memory for garbage first."""
    gc.freeze()


async def collect_garbage() -> None:
    """Runs Python's cycle collector by the clock, and not by the count of allocations.

    Events come and go by the million and hold no cycles, so a low count would walk them over and over.
    Pages do leave cycles behind: few objects, but large ones, which a high count would never reach.
    """
    while True:
        for _ in range(_YOUNG_COLLECTIONS_PER_FULL):
            await asyncio.sleep(_YOUNG_COLLECTION_S)
            gc.collect(1)
        gc.collect()
