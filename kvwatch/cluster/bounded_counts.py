"""Cuts counts by second down, so that what a node ships does not grow with the size of the cluster. Pure.

For each pod and second, only the few peers that it called most and suspects most keep their names. The slow
requests that suspect other peers are still counted, without those peers' names.
"""

from heapq import nlargest
from statistics import median_low
from typing import Final

from kvwatch.incidents.second_counts import Cell, SecondCounts
from kvwatch.incidents.symptoms import LINK_LEFT_OUT, PEER_LEFT_OUT, Place, Symptom

MAX_PEERS: Final = 8


def bounded(counts: SecondCounts) -> SecondCounts:
    """Counts that are within the bound stay as they are, so those of up to eight nodes always do."""
    result = SecondCounts(counts.max_bytes)
    result.add_rows([(key, _bounded_cell(cell).row()) for key, cell in counts.cells.items()], counts.dropped)
    return result


def _bounded_cell(cell: Cell) -> Cell:
    # The highest level goes first: among many peers, the usual slowness gives each about as many requests as a fault.
    weights: dict[str, tuple[int, int]] = {}
    for symptom, (requests, _) in cell.symptoms.items():
        for peer in _peers(symptom):
            level, count = weights.get(peer, (0, 0))
            weights[peer] = max(level, symptom.level), count + requests
    if len(weights) <= MAX_PEERS and len(cell.calls) <= MAX_PEERS:
        return cell
    named = set(nlargest(MAX_PEERS, weights, key=weights.__getitem__))
    if len(weights) > MAX_PEERS:  # one request of the usual kind says nothing of a peer
        usual_level = median_low(level for level, _ in weights.values())
        named = {peer for peer in named if weights[peer] > (usual_level, 1)}
    cut = Cell()
    cut.requests, cut.sdk_requests, cut.entries = cell.requests, cell.sdk_requests, cell.entries
    cut.examples, cut.moved_bytes, cut.written_bytes = cell.examples, cell.moved_bytes, cell.written_bytes
    cut.calls = {peer: cell.calls[peer] for peer in nlargest(MAX_PEERS, cell.calls, key=cell.calls.__getitem__)}
    for symptom, (requests, moments) in cell.symptoms.items():
        cut.add_symptom(symptom if named.issuperset(_peers(symptom)) else _without_peers(symptom), requests, moments)
    return cut


def _peers(symptom: Symptom) -> list[str]:
    return [suspect for suspect in symptom.suspects if suspect not in (symptom.entry, symptom.client)]


def _without_peers(symptom: Symptom) -> Symptom:
    """The near end of a link stays a suspect: a node that suspects all its links counts against itself."""
    own = tuple(suspect for suspect in symptom.suspects if suspect in (symptom.entry, symptom.client))
    if own and symptom.place is Place.WIRE:
        return symptom._replace(suspects=own, broken_path=(), findings=(*symptom.findings, LINK_LEFT_OUT))
    return symptom._replace(suspects=(), broken_path=(), findings=(*symptom.findings, PEER_LEFT_OUT))
