"""Reads several state directories as one: those of a cluster's joiners, or of several daemons."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Final

from kvwatch.changes.change import MAX_CHANGES, Change
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.logs.resources import ResourceSample, once_each
from kvwatch.store.reader import Sample, StoreReader
from kvwatch.store.schema import identity_of

_PAGE_ROWS: Final = 900

Place = tuple[int, int]  # the number of a store, and a row id there
Row = tuple[Place, Request]


class Stores:
    """The methods are those of `StoreReader`. What several stores hold comes once, from the first of them."""

    def __init__(self, state_dirs: Sequence[Path]) -> None:
        self.name = ", ".join(map(str, state_dirs))
        self.readers = [StoreReader(each) for each in state_dirs]

    def rows(self, since_us: int | None, until_us: int | None, trace_prefixes: Sequence[str] = ()) -> Iterator[Row]:
        return self._once([reader.rows(0, since_us, until_us, trace_prefixes) for reader in self.readers])

    def latest(self, count: int) -> Iterator[Row]:
        """The last rows of each store."""
        return self._once([reader.rows(max(reader.last_id() - count, 0)) for reader in self.readers])

    def detailed(self, place: Place) -> Request | None:
        return self.readers[place[0]].detailed(place[1])

    def trace(self, trace_id: str) -> list[Request]:
        found = {identity_of(each): each for reader in reversed(self.readers) for each in reader.trace(trace_id)}
        return list(found.values())

    def trace_ids(self, prefix: str, limit: int) -> list[str]:
        return sorted({each for reader in self.readers for each in reader.trace_ids(prefix, limit)})[:limit]

    def span_us(self, since_us: int | None = None, until_us: int | None = None) -> tuple[int, int]:
        ends_us = [at_us for reader in self.readers for at_us in reader.span_us(since_us, until_us) if at_us]
        return min(ends_us, default=0), max(ends_us, default=0)

    def sample(self, since_us: int | None = None, until_us: int | None = None) -> Sample:
        """Here, a request that several stores saw counts once for each."""
        samples = [reader.sample(since_us, until_us) for reader in self.readers]
        return Sample(sum(each.held for each in samples), sum(each.total for each in samples))

    def incidents(self, since_us: int | None = None, until_us: int | None = None) -> list[dict[str, Any]]:
        """Those of two stores are one if they overlap and have the same suspects and phase. The longer-lived stays."""
        found = [(at, each) for at, reader in enumerate(self.readers) for each in reader.incidents(since_us, until_us)]
        kept: dict[tuple[object, ...], list[tuple[int, dict[str, Any]]]] = {}
        for at, each in sorted(found, key=lambda pair: pair[1]["end"], reverse=True):
            alike = kept.setdefault((each["phase"], *each["suspects"]), [])
            if not any(there != at and other["start"] < each["end"] for there, other in alike):
                alike.append((at, each))
        return sorted((each for alike in kept.values() for _, each in alike), key=lambda each: each["start"])

    def changes(self, since_us: int | None = None, until_us: int | None = None) -> list[Change]:
        found = {
            (each.at_us, each.kind, each.pod): each
            for reader in reversed(self.readers)
            for each in reader.changes(since_us, until_us)
        }
        return sorted(found.values(), key=lambda each: each.at_us)[-MAX_CHANGES:]

    def resources(self, since_us: int | None = None, until_us: int | None = None) -> list[ResourceSample]:
        found = {
            (each.at_us, each.pod): each for reader in self.readers for each in reader.resources(since_us, until_us)
        }
        return once_each(found[key] for key in sorted(found))

    def clock_offsets_us(self) -> dict[str, int]:
        return dict(pair for reader in reversed(self.readers) for pair in reader.clock_offsets_us().items())

    def slow_limits(self) -> SlowLimits | None:
        """None unless every store has the same."""
        first, *others = [reader.slow_limits() for reader in self.readers]
        return SlowLimits(**first) if first and all(each == first for each in others) else None

    def _once(self, rows_by_store: Iterable[Iterator[tuple[int, Request]]]) -> Iterator[Row]:
        for at, rows in enumerate(rows_by_store):
            while page := list(islice(rows, _PAGE_ROWS if at else 1)):
                for earlier in self.readers[:at]:
                    identities = [identity_of(request) for _, request in page]
                    held = earlier.held(identities)
                    page = [row for row, identity in zip(page, identities, strict=True) if identity not in held]
                yield from (((at, row_id), request) for row_id, request in page)
