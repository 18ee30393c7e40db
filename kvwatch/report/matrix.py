"""Tables of one node by another, as templates/matrix.js draws them."""

import re
from collections import Counter
from typing import Any, Final

from kvwatch.report.content import Content
from kvwatch.report.pairs import OWN_CLIENT, PairCounts, Pairs

MAX_NODES: Final = 64  # along each edge

_ByPair = Counter[tuple[str, str]]


def matrices(pairs: Pairs, content: Content) -> dict[str, dict[str, Any]]:
    """The matrix of calls and that of URMA writes, where there is something to show."""
    found = {
        "calls": _matrix(content, pairs.waits, pairs.calls),
        "urma": _matrix(content, pairs.urma_us, pairs.urma_writes, pairs.urma_failures),
    }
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
