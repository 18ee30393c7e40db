"""The last minute of requests, for `kvwatch watch`. Time arrives as an argument."""

from collections import deque
from typing import Final

from kvwatch.logs.operations import SIDES
from kvwatch.stats.sums import RequestSums
from kvwatch.stats.tally import MAX_LATEST, SharedTally, Tally, Trouble, counted_op_name
from kvwatch.stats.time_covered import TimeCovered

WINDOW_S: Final = 60
_SLOT_S: Final = 5
_MAX_CELLS: Final = 500
_DIGITS: Final = 3


class Stretch:
    """The requests that were counted from `start_s` on, by the monotonic clock."""

    def __init__(self, start_s: float) -> None:
        self.start_s = start_s
        self.ops: dict[str, dict[str, RequestSums]] = {side: {} for side in SIDES}  # by side, then by op
        self.trouble: dict[str, Trouble] = {side: Trouble() for side in SIDES}
        self.covered = TimeCovered()

    def merge(self, other: "Stretch | Tally") -> None:
        for side, ops in self.ops.items():
            for op, theirs in other.ops[side].items():
                sums = ops.setdefault(counted_op_name(op, ops), RequestSums(_DIGITS, _MAX_CELLS))
                sums.merge(theirs if isinstance(theirs, RequestSums) else theirs.whole)
            self.trouble[side].merge(other.trouble[side])
        self.covered.merge(other.covered)


class Activity:
    """The requests that were counted in the last WINDOW_S seconds, and the latest slow and failed ones.

    Requests leave the window by when they were counted, and not by their timestamps, which may be on any clock.
    """

    def __init__(self, tally: SharedTally) -> None:
        self.latest: deque[dict[str, object]] = deque(maxlen=MAX_LATEST)
        self._stretches = [Stretch(0.0)]
        self._tally = tally
        tally.readers.append(self._read)

    def advance(self, now_s: float) -> None:
        current = self._stretches[-1]
        if not current.start_s:
            current.start_s = now_s
        elif now_s - current.start_s >= _SLOT_S:
            self._tally.pass_on()
            kept = [each for each in self._stretches if now_s - each.start_s <= WINDOW_S]
            self._stretches = [*kept, Stretch(now_s)]

    def window(self) -> Stretch:
        """Also brings `latest` up to date."""
        self._tally.pass_on()
        whole = Stretch(self._stretches[0].start_s)
        for stretch in self._stretches:
            whole.merge(stretch)
        return whole

    def _read(self, tally: Tally) -> None:
        self._stretches[-1].merge(tally)
        self.latest.extend([request.as_json() for request in tally.latest])
