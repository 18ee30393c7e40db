"""The one map with a bound on its entries. Setting an entry runs Python code, so do not do that for each line."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Self, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class BoundedMap(OrderedDict[_Key, _Value]):
    """Entries are in the order in which they were last set. Past `limit`, the first one goes.

    It is stored as a plain map. Use `dict(...)` for a copy or a union, since `copy` and `|` know of no limit.
    """

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def __setitem__(self, key: _Key, value: _Value) -> None:
        self.pop(key, None)  # msgspec would not see the order that `move_to_end` makes
        super().__setitem__(key, value)
        if len(self) > self.limit:
            self.popitem(last=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.limit,), None, None, iter(self.items())

    def filled(self, entries: Mapping[_Key, _Value]) -> Self:
        self.update(entries)
        return self
