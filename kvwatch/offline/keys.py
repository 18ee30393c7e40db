"""A trace's *key* is a small hash of its id. Several traces can share one, so choosing by key may choose too many."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Final

from kvwatch.base.stamps import STAMP_CHARS
from kvwatch.fast.scan import checksum
from kvwatch.logs.records import trace_id_of

# Keys come in 16 sections, by the first character of the id: 0 to 9, then a to f. So low ids have low keys.
SECTIONS: Final = 16
SECTION_KEYS: Final = 1 << 16
KEYS: Final = SECTIONS * SECTION_KEYS
BUCKETS: Final = 4096  # into which the keys are grouped when records are stored
_SECTION_OF_BYTE: Final = bytes([bisect_right(b"123456789abcdef", byte) for byte in range(256)])


def key_at(data: bytes, start: int, end: int) -> int:
    """The key of the trace id `data[start:end]`. Unlike `hash`, a checksum is the same in every run."""
    sums: int = checksum(data, start, end)
    mixed = (sums >> 16) + 97 * (sums & 0xFFFF)  # Adler-32 is two sums; mixed, they spread ids that count up
    return (_SECTION_OF_BYTE[data[start]] if start < end else 0) * SECTION_KEYS + mixed % SECTION_KEYS


def key_of(trace_id: str) -> int:
    return key_at(trace_id.encode("latin-1"), 0, len(trace_id))


def key_of_record(record: str) -> int:
    """A record without an id goes by its timestamp, so that its copies meet."""
    return key_of(trace_id_of(record) or record[:STAMP_CHARS])


class Keys:
    """A set of keys. It takes 1 MiB however many it holds. No `flags` stand for no keys."""

    def __init__(self, flags: bytes = b"") -> None:
        self.flags: Final = flags or bytes(KEYS)  # for each key, 1 if it is in the set

    def has(self, key: int) -> bool:
        return self.flags[key] != 0

    def __or__(self, other: "Keys") -> "Keys":
        return Keys((int.from_bytes(self.flags) | int.from_bytes(other.flags)).to_bytes(KEYS))

    def __and__(self, other: "Keys") -> "Keys":
        return Keys((int.from_bytes(self.flags) & int.from_bytes(other.flags)).to_bytes(KEYS))


def keys_from(keys: Iterable[int]) -> Keys:
    flags = bytearray(KEYS)
    for key in keys:
        flags[key] = 1
    return Keys(bytes(flags))


def every_nth_key(step: int) -> Keys:
    return Keys(((b"\1" + bytes(step - 1)) * (KEYS // step + 1))[:KEYS])
