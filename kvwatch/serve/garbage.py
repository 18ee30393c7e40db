"""Runs the cycle collector by the clock.

Events come and go by the million and hold no cycles, so collecting by count would walk them over and over.
Pages do leave cycles behind: few objects, but large ones, which a high count would never reach.
"""

import asyncio
import gc
from typing import Final

_ALLOCATIONS_PER_COLLECTION: Final = 2_000_000
_YOUNG_S: Final = 2
_YOUNG_PER_FULL: Final = 15


async def collect_garbage() -> None:
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    while True:
        for _ in range(_YOUNG_PER_FULL):
            await asyncio.sleep(_YOUNG_S)
            gc.collect(1)
        gc.collect()
