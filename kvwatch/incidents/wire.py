"""A tally as bytes, for other nodes and for the checkpoint. Also the envelope that gives each format its version."""

from typing import Annotated, Final, TypeVar

import msgspec

from kvwatch.base.stamps import SECOND_US, parse_stamp
from kvwatch.incidents.second_counts import MOMENT_BITS, Example, SecondCounts
from kvwatch.incidents.symptoms import FAILED, Symptom

TALLY_VERSION: Final = 1

_Body = TypeVar("_Body")
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]
_Positive = Annotated[int, msgspec.Meta(ge=1, le=1 << 40)]
_Second = Annotated[int, msgspec.Meta(ge=0, le=parse_stamp("8999-12-31") // SECOND_US)]
_Parties = dict[str, _Positive]
_Hits = tuple[_Positive, Annotated[int, msgspec.Meta(ge=1, lt=1 << MOMENT_BITS)]]
_Row = tuple[_Positive, _Count, _Parties, _Parties, dict[Symptom, _Hits], dict[tuple[str, ...], Example]]


class _Shipped(msgspec.Struct, array_like=True):
    rows: list[tuple[tuple[str, _Second], _Row]]
    dropped: _Count


def seal(version: int, body: object) -> bytes:
    return msgspec.msgpack.encode((version, body))


def unseal(version: int, data: bytes, shape: type[_Body]) -> _Body:
    """Raises ValueError if `data` is malformed, or of another version."""
    try:
        found, body = msgspec.msgpack.decode(data, type=tuple[int, msgspec.Raw])
        if found != version:
            raise ValueError(f"format {found} is not the {version} that this kvwatch reads")
        return msgspec.msgpack.decode(body, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def encode_tally(tally: SecondCounts) -> bytes:
    return seal(TALLY_VERSION, _Shipped(tally.rows(), tally.dropped))


def decode_tally(data: bytes) -> SecondCounts:
    """Raises ValueError if `data` is malformed, or of another version."""
    shipped = unseal(TALLY_VERSION, data, _Shipped)
    for _, (_, _, _, _, marks, _) in shipped.rows:
        for mark in marks:
            if not 0 <= mark.level <= FAILED or len(mark.suspects) > 2 or len(mark.broken_path) not in (0, 2):
                raise ValueError("a mark is out of range")
    tally = SecondCounts()
    tally.add_rows(shipped.rows, shipped.dropped)
    return tally
