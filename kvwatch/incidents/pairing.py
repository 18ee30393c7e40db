"""Finds, for each incident of a new look, the known one that it goes on."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

_New = TypeVar("_New")
_Known = TypeVar("_Known")


def paired(
    found: Sequence[_New], known: Iterable[_Known], *tests: Callable[[_New, _Known], bool]
) -> tuple[list[tuple[_New, _Known | None]], list[_Known]]:
    """All pairs of the first test are made before those of the next. Also gives the known ones that are left."""
    free, partners = list(known), dict[int, _Known]()
    for fits in tests:
        for at, new in enumerate(found):
            if at not in partners and (partner := next((each for each in free if fits(new, each)), None)) is not None:
                partners[at] = partner
                free.remove(partner)
    return [(new, partners.get(at)) for at, new in enumerate(found)], free
