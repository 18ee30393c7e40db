"""Merges the pods' cells into seconds on the clock that most nodes share, and gives each party one name."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import groupby
from typing import TypeVar

import msgspec

from kvwatch.changes.of_loads import Load
from kvwatch.diagnose.directory import Directory
from kvwatch.incidents.second_counts import Cell, CellKey, ExampleTrace
from kvwatch.incidents.symptoms import FAILED, Symptom
from kvwatch.join.offsets import seconds_ahead

_Key = TypeVar("_Key")


class Second(msgspec.Struct):
    """All requests of the cluster that ended in one second. It is part of the saved state."""

    at_s: int
    requests: int = 0
    callers: dict[str, int] = {}  # requests by the worker at which they entered
    sdk_callers: dict[str, int] = {}  # the same, where the clients' logs are there too
    callees: dict[str, int] = msgspec.field(default_factory=dict, name="workers")  # calls from other workers
    clients: dict[str, int] = {}  # the requests that each client made
    symptoms: dict[Symptom, int] = msgspec.field(default_factory=dict, name="marks")
    moments: dict[Symptom, int] = {}  # as `symptoms`, but requests that one hiccup delayed count as one
    examples: list[tuple[ExampleTrace, tuple[str, ...]]] = []  # with their suspects
    in_incident: bool = msgspec.field(default=False, name="spent")  # so it says nothing of what is usual
    named: list[str] = []  # by closed incidents, whose symptoms were taken out
    loads: dict[str, Load] = {}  # by the pod that logged the requests

    def troubled(self, level: int = 0) -> int:
        """The slow and failed requests from that level up."""
        return sum(count for symptom, count in self.symptoms.items() if symptom.level >= level)


def add(counts: dict[_Key, int], key: _Key, count: int) -> None:
    counts[key] = counts.get(key, 0) + count


def ranked(counts: Mapping[_Key, int]) -> list[tuple[_Key, int]]:
    """The most frequent first. Ties go by key, so that the order of counting never shows."""
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def corrected_s(key: CellKey, offsets_us: Mapping[str, int]) -> int:
    clock, at_s = key
    return max(0, at_s - seconds_ahead(offsets_us, clock))


def seconds_of(cells: Mapping[CellKey, Cell], offsets_us: Mapping[str, int], directory: Directory) -> Iterator[Second]:
    """In time order."""
    name = cache(directory.name)

    def names(parties: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted({name(party) for party in parties}))

    def named(symptom: Symptom) -> Symptom:
        suspects, path = names(symptom.suspects), tuple(map(name, symptom.broken_path))
        if path and path[1] not in suspects:  # its time went elsewhere, and the failure only followed from that
            path = ()
        unchanged = (suspects, path) == (symptom.suspects, symptom.broken_path)
        return symptom if unchanged else symptom._replace(suspects=suspects, broken_path=path)

    ordered = sorted((corrected_s(key, offsets_us), key) for key in cells)
    for at_s, group in groupby(ordered, key=lambda item: item[0]):
        second = Second(at_s)
        for _, key in group:
            cell = cells[key]
            second.requests += cell.requests
            worker = ranked(cell.entries)[0][0] if cell.entries else ""
            load = Load(cell.requests, cell.moved_bytes, cell.written_bytes, worker, cell.sdk_requests > 0)
            second.loads[key[0]] = load
            if cell.sdk_requests:
                add(second.clients, key[0], cell.sdk_requests)
            for entry, count in cell.entries.items():
                add(second.callers, entry, count)
                if cell.sdk_requests:
                    add(second.sdk_callers, entry, count)
            for address, count in cell.calls.items():
                if len(cell.entries) != 1 or name(address) not in cell.entries:  # not its own master
                    add(second.callees, name(address), count)
            for unnamed, (count, moments) in cell.symptoms.items():
                symptom = named(unnamed)
                add(second.symptoms, symptom, count)
                # Failures inside a node are no hiccup, so each of them counts.
                plain = symptom.level == FAILED and symptom.first_hand
                add(second.moments, symptom, count if plain else min(count, moments.bit_count()))
            second.examples += [(example, names(suspects)) for suspects, example in cell.examples.items()]
        yield second
