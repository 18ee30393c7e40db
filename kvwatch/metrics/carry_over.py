"""Lets the counts of requests add up across restarts, although each process starts them from zero.

A checkpoint holds what had been *counted*. A small file, written before each scrape is answered, holds what has been
*shown*. Their difference is the *origin* of the next process, which shows its own counts less that origin. So it adds
what was counted and never shown, and leaves out what was shown and is counted again after a crash.

Prometheus and other clients are two *audiences*, each with its own origin, so that curl takes nothing from Prometheus.
"""

import os
import zlib
from collections.abc import Collection
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Final

import msgspec

from kvwatch.base.envelope import seal, unseal
from kvwatch.metrics.catalogue import Metric
from kvwatch.metrics.histogram import BOUNDS_US, HistogramSums
from kvwatch.metrics.readings import Labels, Readings

ABSENT_S: Final = 3600  # nothing is saved up for an audience that has not come for so long
REPLAY_S: Final = 600  # what has not been counted again by then never will be, as when its log is gone
_ATTACHMENT: Final = "carry_over"
_VERSION: Final = 1
_FILE_BYTES: Final = 32 << 10  # at least; it is overwritten in place, which works on a full disk too
_SUM: Final = len(BOUNDS_US) + 1

# By a metric's name, its labels, and the index of a bucket or `_SUM`. That is 0 for a counter. Zeros are left out.
Numbers = dict[tuple[str, Labels, int], float]


class _Saved(msgspec.Struct):
    """What the file or a checkpoint holds. Only a checkpoint has `counted`."""

    process: bytes
    resumed_from: bytes  # the process that wrote the checkpoint with which this one began
    serial: int
    shown: list[Numbers]  # by audience, as this process counts
    counted: Numbers


class CarryOver:
    """It works on readings alone, so it costs nothing for each request. An audience is 1 for Prometheus, or 0."""

    def __init__(self, metrics: Collection[Metric], path: Path, now_s: float) -> None:
        self._metrics = {metric.name: metric for metric in metrics}
        self._path = path
        self._started_s = now_s
        self._scraped_s = [now_s, now_s]
        self._origins: list[Numbers] = [{}, {}]
        self._counted: Numbers = {}
        self._state = _Saved(os.urandom(8), b"", 0, [{}, {}], {})
        self._latest = b""

    def restore(self, attachments: dict[str, bytes]) -> None:
        """Call it before the first scrape. If the file is of no use, the checkpoint says what had been shown."""
        try:
            saved = unseal(_VERSION, attachments[_ATTACHMENT], _Saved)
        except (KeyError, ValueError):
            return
        with suppress(OSError, ValueError, zlib.error):
            last = unseal(_VERSION, zlib.decompress(self._path.read_bytes()), _Saved)
            if last.process == saved.process and last.serial > saved.serial:
                saved.shown = last.shown
            elif last.resumed_from == saved.process:  # that process wrote no checkpoint of its own
                saved.shown, saved.counted = last.shown, {}
        self._origins = [_less(shown, saved.counted) for shown in saved.shown]
        self._state.resumed_from, self._state.shown = saved.process, [dict(each) for each in self._origins]

    def save(self, readings: Readings, now_s: float) -> dict[str, bytes]:
        """An attachment for a checkpoint that covers just the requests in `readings`."""
        counted, shown = self._take_counts(readings, now_s), self._state.shown
        for audience, origin in enumerate(self._origins):
            known = counted if now_s - self._scraped_s[audience] > ABSENT_S else shown[audience]
            shown[audience] = {key: value for key, value in known.items() if key in counted or key in origin}
        return {_ATTACHMENT: self._seal(counted)}

    def adjust(self, readings: Readings, audience: int, now_s: float) -> None:
        """Takes the origin off the readings of a scrape."""
        counted, origin = self._take_counts(readings, now_s), self._origins[audience]
        self._scraped_s[audience] = now_s
        for name, labels in {key[:2] for key in origin if key[0] in self._metrics}:
            metric, keys = self._metrics[name], [(name, labels, index) for index in range(_SUM + 1)]
            values = [max(0, round(counted.get(key, 0) - origin.get(key, 0), 6)) for key in keys]
            if metric.kind == "counter":
                readings.values[metric][labels] = values[0]
            else:
                sums = HistogramSums(list(accumulate(map(int, values[:_SUM]))), int(values[_SUM]))
                readings.add_histogram(metric, sums, *labels)

    def note_shown(self, audience: int, withheld: set[tuple[str, Labels]]) -> None:
        """The readings just adjusted go out, except for the `withheld` series. Call `write` before they do."""
        origin, shown = self._origins[audience], self._state.shown[audience]
        for key in self._counted.keys() | origin.keys():
            if key[:2] not in withheld:
                shown[key] = max(self._counted.get(key, 0), origin.get(key, 0))
        self._latest = self._seal({})

    def write(self) -> None:
        """It blocks, so it is called in a thread. A disk that refuses must not fail the scrape."""
        with suppress(OSError), open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(zlib.compress(self._latest, 1).ljust(_FILE_BYTES, b"\0"))

    def _take_counts(self, readings: Readings, now_s: float) -> Numbers:
        counted: Numbers = {}
        for name, metric in self._metrics.items():
            counted |= {(name, labels, 0): value for labels, value in readings.values.get(metric, {}).items() if value}
            for labels, sums in readings.histograms.get(metric, {}).items():
                values = [*(high - low for low, high in pairwise([0, *sums.up_to_bound])), sums.sum_us]
                counted |= {(name, labels, index): value for index, value in enumerate(values) if value}
        for origin, shown in zip(self._origins, self._state.shown, strict=True):
            for key in self._counted.keys() - counted.keys():  # the series has expired, and may begin anew
                origin.pop(key, None)
            for key in origin if now_s - self._started_s > REPLAY_S else ():
                if origin[key] > counted.get(key, 0):
                    origin[key] = shown[key] = counted.get(key, 0)
        self._counted = counted
        return counted

    def _seal(self, counted: Numbers) -> bytes:
        self._state.serial += 1
        return seal(_VERSION, msgspec.structs.replace(self._state, counted=counted))


def _less(one: Numbers, other: Numbers) -> Numbers:
    """Seconds are counted in whole microseconds, so rounding takes away only the error of floats."""
    return {key: rest for key in one.keys() | other.keys() if (rest := round(one.get(key, 0) - other.get(key, 0), 6))}
