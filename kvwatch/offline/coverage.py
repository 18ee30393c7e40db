"""When a log has records, to the second, as a bounded list of stretches."""

from itertools import pairwise
from typing import Final

MIN_SILENCE_S: Final = 30
MAX_STRETCHES: Final = 32  # beyond this, the shortest silences are forgotten


class Coverage:
    def __init__(self) -> None:
        self._stretches: list[tuple[int, int]] = []

    def add(self, first_s: int, last_s: int) -> None:
        if self._stretches:
            known_first_s, known_last_s = self._stretches[-1]
            if known_first_s <= first_s and last_s <= known_last_s:
                return
        self._stretches.append((first_s, last_s))
        if len(self._stretches) > 2 * MAX_STRETCHES:
            self._stretches = self.stretches()

    def merge(self, other: "Coverage") -> None:
        for first_s, last_s in other._stretches:
            self.add(first_s, last_s)

    def stretches(self) -> list[tuple[int, int]]:
        """In order, with silences of more than MIN_SILENCE_S between them."""
        joined = _joined(sorted(self._stretches), MIN_SILENCE_S)
        if len(joined) <= MAX_STRETCHES:
            return joined
        silences_s = sorted(later[0] - earlier[1] for earlier, later in pairwise(joined))
        return _joined(joined, silences_s[-MAX_STRETCHES])


def _joined(stretches: list[tuple[int, int]], across_s: int) -> list[tuple[int, int]]:
    joined = stretches[:1]
    for first_s, last_s in stretches[1:]:
        if first_s - joined[-1][1] <= across_s:
            joined[-1] = joined[-1][0], max(joined[-1][1], last_s)
        else:
            joined.append((first_s, last_s))
    return joined
