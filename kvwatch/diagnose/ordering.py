"""Brings a trace's events into an order that does not depend on how they arrived, and folds them."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from kvwatch.diagnose.fold import Fold
from kvwatch.logs.event import Access, Event, Process
from kvwatch.logs.message_type import Role

_INSERTION_SORT_UP_TO: Final = 32
_SAME_MOMENT_US: Final = 1000
_INNERMOST_ROLES: Final = (Role.WIRE, Role.URMA)
_CALLEE_ROLES: Final = (Role.SERVE, Role.SERVING, Role.URMA, Role.QUEUE)


def _sort_key(event: Event) -> tuple[int, str, int, bool, str]:
    """Within one microsecond, a line that can only be a child comes before its parent."""
    return event.at_us, event.process.key, event.thread, event.shape.role not in _INNERMOST_ROLES, event.shape.name


def in_order(events: list[Event]) -> vec[Event]:
    """The recognised events by timestamp. Most traces are short and nearly sorted already."""
    if len(events) > _INSERTION_SORT_UP_TO:
        return vec[Event](sorted([event for event in events if event.shape.role is not Role.OTHER], key=_sort_key))
    found = vec[Event](capacity=len(events))
    for event in events:
        if event.shape.role is not Role.OTHER:
            at: i64 = len(found)
            found = append(found, event)
            while at > 0 and _comes_after(found[at - 1], event):
                found[at] = found[at - 1]
                at -= 1
            found[at] = event
    return found


def _comes_after(one: Event, other: Event) -> bool:
    return one.at_us > other.at_us or (one.at_us == other.at_us and _sort_key(one) > _sort_key(other))


def fold_by_process(ordered: vec[Event]) -> list[Fold]:
    """In the order of the processes' names, since the order of their clocks means nothing."""
    folds = _fold(ordered)
    renamed: dict[str, Process] | None = None
    for fold in folds:
        if not fold.understood and len(folds) > 1 and len(ordered) <= 4 * _INSERTION_SORT_UP_TO:
            twin = _info_twin(fold, ordered)
            if twin is not None:
                renamed = (renamed or {}) | {twin.key: fold.process}
    if renamed is None:
        return folds
    for event in ordered:
        event.process = renamed.get(event.process.key, event.process)
    return _fold(ordered)


def _fold(ordered: vec[Event]) -> list[Fold]:
    folds: list[Fold] = []
    fold: Fold | None = None
    for event in ordered:
        if fold is None or fold.process is not event.process:
            fold = _fold_of(event.process, folds)
        fold.add(event)
    return folds


def _fold_of(process: Process, folds: list[Fold]) -> Fold:
    """Finds it in `folds`, or puts a new one in its place there."""
    low: i64 = 0
    high: i64 = len(folds)
    while low < high:
        middle = (low + high) >> 1
        key = folds[middle].process.key
        if key == process.key:
            return folds[middle]
        if key < process.key:
            low = middle + 1
        else:
            high = middle
    fold = Fold(process)
    folds.insert(low, fold)
    return fold


def _info_twin(fold: Fold, ordered: vec[Event]) -> Process | None:
    """One process may call its pod by name in its access log and by IP in its INFO log."""
    record = fold.calls[0] if fold.calls else fold.records[0]
    for event in ordered:
        if event.thread != record.thread or event.process.pid != record.process.pid:
            continue
        during = -record.took_us <= event.at_us - record.at_us <= _SAME_MOMENT_US
        if during and not isinstance(event, Access) and event.shape.role not in _CALLEE_ROLES:
            other = event.process.key
            if not any(isinstance(each, Access) and each.process.key == other for each in ordered):
                return event.process
    return None
