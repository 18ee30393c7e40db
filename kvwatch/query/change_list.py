"""Prints changes, for the commands that list them."""

from collections.abc import Sequence
from typing import Any, Final

from kvwatch.changes.change import Change, told_together
from kvwatch.offline.times import TimeZones
from kvwatch.query.terminal import write_text

_INDENT: Final = "  "


def change_as_json(change: Change, zones: TimeZones, lang: str) -> dict[str, Any]:
    return change.as_json(lang) | {"time": zones.show(change.at_us)}


def write_changes(changes: Sequence[Change], zones: TimeZones, lang: str, most: int | None) -> None:
    """Of too many, the newest are shown."""
    told = told_together(changes)
    if most is not None and len(told) > most:
        write_text(f"... {len(told) - most:,} earlier; --all lists them", "dim", lead=_INDENT)
    for first, text in told[-most if most else 0 :]:
        write_text(text.say(lang), lead=f"{_INDENT}{zones.show_second(first.at_us)}  ")
