"""Tables of one node by another, as templates/matrix.js draws them."""

import re
from collections import Counter
from collections.abc import Callable
from math import log, sqrt
from operator import itemgetter
from statistics import median_low
from typing import Any, Final

from kvwatch.report.content import Content
from kvwatch.report.pairs import OWN_CLIENT, PairCounts, Pairs

MAX_NODES: Final = 64  # along each edge
_USUAL_FACTOR: Final = 2

_ByPair = Counter[tuple[str, str]]
_Cells = dict[tuple[str, str], tuple[int, int]]  # waits and calls


def matrices(pairs: Pairs, content: Content) -> dict[str, dict[str, Any]]:
    """The matrix of calls and that of URMA writes, where there is something to show."""
    found = {
        "calls": _matrix(content, pairs.waits, pairs.calls),
        "urma": _matrix(content, pairs.urma_us, pairs.urma_writes, pairs.urma_failures),
    }
    found["calls"]["strengths"] = _unusual_waits(found["calls"])
    most_us = max([1, *(cell[2] for cell in found["urma"]["cells"])])
    found["urma"]["strengths"] = [round(sqrt(cell[2] / most_us), 2) for cell in found["urma"]["cells"]]
    found["urma"]["full"] |= pairs.urma_unplaced > 0
    return {name: matrix for name, matrix in found.items() if matrix["cells"]}


def _matrix(content: Content, *layers: PairCounts) -> dict[str, Any]:
    """A cell is its row, its column, and its number in each layer. The first layer decides which nodes are shown."""
    named = [_named(layer, content) for layer in layers]
    all_rows, all_columns = (_heaviest_first(named, edge) for edge in (0, 1))
    rows, columns = sorted(all_rows[:MAX_NODES], key=_natural), sorted(all_columns[:MAX_NODES], key=_natural)
    if any(other == OWN_CLIENT for _, other in named[0]):
        columns.append(OWN_CLIENT)
    cells = [
        [row_at, column_at, *numbers]
        for row_at, row in enumerate(rows)
        for column_at, column in enumerate(columns)
        if any(numbers := [layer[row, column] for layer in named])
    ]
    return {
        "rows": rows,
        "columns": columns,
        "client_column": columns.index(OWN_CLIENT) if OWN_CLIENT in columns else None,
        "cells": cells,
        "nodes": max(len(all_rows), len(all_columns)),
        "shown": MAX_NODES,
        "full": any(layer.full for layer in layers),
    }


def _unusual_waits(matrix: dict[str, Any]) -> list[float]:
    """How red each cell is. A node's own time and its clients gather all its requests, so each is a kind of its own."""
    rows, columns = matrix["rows"], matrix["columns"]
    counts = {(rows[row], columns[column]): (waits, calls) for row, column, waits, calls in matrix["cells"]}
    row_calls: Counter[str] = Counter()
    for (row, _), (_, calls) in counts.items():
        row_calls[row] += calls
    own, clients = (
        {pair: (counts.get(pair, (0, 0))[0], row_calls[pair[0]]) for pair in pairs}
        for pairs in ([(row, row) for row in rows if row in columns], [(row, OWN_CLIENT) for row in rows])
    )
    between = {pair: cell for pair, cell in counts.items() if pair not in own and pair not in clients}
    strengths = _strengths(own) | _strengths(clients) | _strengths(between)
    return [strengths.get(pair, 0) for pair in counts]


def _strengths(cells: _Cells) -> dict[tuple[str, str], float]:
    """Among many nodes a cell holds too few requests to stand out alone, so its row and its column count too."""
    cells = {pair: (waits, max(waits, calls)) for pair, (waits, calls) in cells.items() if waits or calls}
    if not cells:
        return {}
    usual = median_low(waits / calls for waits, calls in cells.values())
    most = max(waits for waits, _ in cells.values())
    alone = _standing_out(cells, lambda pair: pair)
    in_line = _standing_out(cells, itemgetter(0)) | _standing_out(cells, itemgetter(1))
    return {
        pair: round(sqrt(max(0, waits - usual * calls) / most), 2)
        for pair, (waits, calls) in cells.items()
        if pair in alone or (pair in in_line and waits > _USUAL_FACTOR**2 * usual * calls)
    }


def _standing_out(cells: _Cells, group_of: Callable[[tuple[str, str]], object]) -> set[tuple[str, str]]:
    """The cells of the groups that have twice the usual share of waits, and more than chance gives."""
    waits: Counter[object] = Counter()
    calls: Counter[object] = Counter()
    for pair, cell in cells.items():
        waits[group_of(pair)] += cell[0]
        calls[group_of(pair)] += cell[1]
    usual = median_low(waits[group] / calls[group] for group in calls)
    # The largest of n chance deviations is about sqrt(2 ln n) standard ones.
    spread = 2 * log(len(calls)) * waits.total() / calls.total()
    bounds = {group: max(_USUAL_FACTOR * usual * n, usual * n + sqrt(spread * n) + 1) for group, n in calls.items()}
    return {pair for pair in cells if waits[group_of(pair)] > bounds[group_of(pair)]}


def _named(layer: PairCounts, content: Content) -> _ByPair:
    by_pair: _ByPair = Counter()
    for one, row in layer.rows.items():
        for other, amount in row.items():
            by_pair[content.name(one), content.name(other)] += amount
    return by_pair


def _heaviest_first(layers: list[_ByPair], edge: int) -> list[str]:
    weights: dict[str, list[int]] = {}
    for at, layer in enumerate(layers):
        for pair, amount in layer.items():
            weights.setdefault(pair[edge], [0] * len(layers))[at] -= amount
    return sorted(weights.keys() - {OWN_CLIENT}, key=lambda name: (weights[name], name))


def _natural(name: str) -> list[str | int]:
    """So that worker-2 comes before worker-10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]
