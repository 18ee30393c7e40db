"""Counts by second as bytes, for other nodes and for the checkpoint."""

from typing import Annotated, Final

import msgspec

from kvwatch.base.envelope import seal, unseal
from kvwatch.base.stamps import SECOND_US, parse_stamp
from kvwatch.incidents.second_counts import MOMENT_BITS, ExampleTrace, SecondCounts
from kvwatch.incidents.symptoms import FAILED, MAX_SUSPECTS, Symptom

COUNTS_VERSION: Final = 1

_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]
_Bytes = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
_Positive = Annotated[int, msgspec.Meta(ge=1, le=1 << 40)]
_Second = Annotated[int, msgspec.Meta(ge=0, le=parse_stamp("8999-12-31") // SECOND_US)]
_Key = tuple[str, _Second]
_Parties = dict[str, _Positive]
_Hits = tuple[_Positive, Annotated[int, msgspec.Meta(ge=1, lt=1 << MOMENT_BITS)]]
_Row = tuple[_Positive, _Count, _Parties, _Parties, dict[Symptom, _Hits], dict[tuple[str, ...], ExampleTrace]]


class _Shipped(msgspec.Struct, array_like=True):
    """`SecondCounts.rows()`, with the bounds that bytes from another process must keep."""

    rows: list[tuple[_Key, _Row]]
    dropped: _Count
    wide: list[tuple[_Key, Symptom, _Hits]] = []  # only read: stored counts can have some of their symptoms here
    sizes: list[tuple[_Bytes, _Bytes]] = []  # for each row, what was moved and what was written


def encode_counts(counts: SecondCounts) -> bytes:
    rows = counts.rows()
    shipped = _Shipped([(key, row[:6]) for key, row in rows], counts.dropped, sizes=[row[6:] for _, row in rows])
    return seal(COUNTS_VERSION, shipped)


def decode_counts(data: bytes) -> SecondCounts:
    """Raises ValueError if `data` is malformed, or of another version."""
    shipped = unseal(COUNTS_VERSION, data, _Shipped)
    symptoms_by_key = {key: symptoms for key, (_, _, _, _, symptoms, _) in shipped.rows}
    for key, symptom, hits in shipped.wide:
        if key in symptoms_by_key:
            symptoms_by_key[key][symptom] = hits
    for each in (symptom for _, (_, _, _, _, symptoms, _) in shipped.rows for symptom in symptoms):
        if not 0 <= each.level <= FAILED or len(each.suspects) > MAX_SUSPECTS or len(each.broken_path) not in (0, 2):
            raise ValueError("a symptom is out of range")
    counts = SecondCounts()
    sizes = shipped.sizes or [(0, 0)] * len(shipped.rows)
    rows = [(key, (*row, *size)) for (key, row), size in zip(shipped.rows, sizes, strict=True)]
    counts.add_rows(rows, shipped.dropped)
    return counts
