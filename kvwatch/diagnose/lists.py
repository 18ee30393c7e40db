# SHIM
"""Lists that are only made once they have an item. Most of a trace's lists never get one."""

from typing import Any, Final, TypeVar

Item = TypeVar("Item")

NOTHING: Final[list[Any]] = []  # shared by all who have no items, and never changed


def plus(items: list[Item], item: Item) -> list[Item]:
    """Appends, unless `items` is empty: then it may be NOTHING, and a new list takes its place."""
    if not items:
        return [item]
    items.append(item)
    return items


def joined(items: list[Item], more: list[Item]) -> list[Item]:
    """Extends, unless `items` is empty: then `more` takes its place, and may be changed later on."""
    if not items:
        return more
    if more:
        items += more
    return items
