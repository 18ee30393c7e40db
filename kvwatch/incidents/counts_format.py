"""Counts by second as bytes, for other nodes and for the checkpoint."""

from typing import Annotated, Final

import msgspec

from kvwatch.base.envelope import seal, unseal
from kvwatch.base.stamps import SECOND_US, parse_stamp
from kvwatch.incidents.second_counts import MOMENT_BITS, ExampleTrace, SecondCounts
from kvwatch.incidents.symptoms import FAILED, Symptom

COUNTS_VERSION: Final = 1

_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]
_Positive = Annotated[int, msgspec.Meta(ge=1, le=1 << 40)]
_Second = Annotated[int, msgspec.Meta(ge=0, le=parse_stamp("8999-12-31") // SECOND_US)]
_Parties = dict[str, _Positive]
_Hits = tuple[_Positive, Annotated[int, msgspec.Meta(ge=1, lt=1 << MOMENT_BITS)]]
_SymptomRow = tuple[_Positive, _Count, _Parties, _Parties, dict[Symptom, _Hits], dict[tuple[str, ...], ExampleTrace]]


class _Shipped(msgspec.Struct, array_like=True):
    """`SecondCounts.rows()`, with the bounds that bytes from another process must keep."""

    rows: list[tuple[tuple[str, _Second], _SymptomRow]]
    dropped: _Count


def encode_counts(counts: SecondCounts) -> bytes:
    return seal(COUNTS_VERSION, _Shipped(counts.rows(), counts.dropped))


def decode_counts(data: bytes) -> SecondCounts:
    """Raises ValueError if `data` is malformed, or of another version."""
    shipped = unseal(COUNTS_VERSION, data, _Shipped)
    for _, (_, _, _, _, symptoms, _) in shipped.rows:
        for symptom in symptoms:
            if not 0 <= symptom.level <= FAILED or len(symptom.suspects) > 2 or len(symptom.broken_path) not in (0, 2):
                raise ValueError("a symptom is out of range")
    counts = SecondCounts()
    counts.add_rows(shipped.rows, shipped.dropped)
    return counts
