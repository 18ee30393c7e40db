"""Remembers what was made of a field that recurs, such as a writer or an address, by the field's bytes.

Compiled, the latest entries are also at hand by the field's first and last word, so finding one makes no object.
"""

from typing import Any, Final, Generic, TypeVar, cast

from librt.strings import read_u64_le
from librt.vecs import vec
from mypy_extensions import i64

from kvwatch.fast.build import COMPILED
from kvwatch.fast.scan import SCATTER, WORD_BYTES, Literal, first_bytes

_PLACE_BITS: Final = 9

Value = TypeVar("Value")


class _Entry(Literal):
    """A key with its value."""

    __slots__ = ("value",)

    def __init__(self, key: str, value: Any) -> None:
        super().__init__(key)
        self.value: Final = value


class Memo(Generic[Value]):
    """A dictionary whose keys are looked up as `data[start:end]`. It is emptied when it holds `limit` entries."""

    __slots__ = ("_limit", "_entries", "_at_hand")

    def __init__(self, limit: int) -> None:
        self._limit: Final = limit
        self._entries: Final[dict[bytes, _Entry]] = {}
        self._at_hand: Final = vec[_Entry | None]([None] * (1 << _PLACE_BITS))

    def get(self, data: bytes, start: i64, end: i64) -> Value | None:
        if not COMPILED:
            entry = self._entries.get(data[start:end])
            return None if entry is None else entry.value
        head = tail = first_bytes(data, start, end - start)
        if end - start > WORD_BYTES:
            tail = read_u64_le(data, end - WORD_BYTES)
        place = i64((head * SCATTER + tail) * SCATTER >> (64 - _PLACE_BITS))
        entry = self._at_hand[place]
        if (
            entry is not None
            and entry.tail == tail
            and entry.head == head
            and entry.size == end - start
            and entry.has_middle_at(data, start)
        ):
            return cast(Value, entry.value)
        entry = self._at_hand[place] = self._entries.get(data[start:end])
        return None if entry is None else entry.value

    def put(self, key: str, value: Value) -> Value:
        if len(self._entries) >= self._limit:
            self.clear()
        entry = _Entry(key, value)
        self._entries[entry.data] = entry
        return value

    def clear(self) -> None:
        self._entries.clear()
        for place in range(len(self._at_hand)):
            self._at_hand[place] = None
