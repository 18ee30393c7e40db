"""Matches a regular expression at a place in a block, and tells where its groups lie.

The result is always that of `re`. The compiled build only spares most lines the call: it follows the steps of the
first attempt that `re` would make, which nearly always matches, and asks `re` when it does not.
"""

import re
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from kvwatch.fast.build import COMPILED
from kvwatch.fast.scan import find_byte
from kvwatch.fast.steps import FIRST, FLAGS, HERE, MAX_GROUPS, NO_MATCH, NONE, UNDECIDED, Step, steps_of


class Pattern:
    """A regular expression over Latin-1 text, in which `.` also matches a line break."""

    def __init__(self, expression: str) -> None:
        self.expression: Final = expression
        self.regex: Final = re.compile(expression, FLAGS)
        self.steps: Final = vec[Step](steps_of(expression) if COMPILED else [])


class Matcher:
    """Matches patterns, and remembers where the groups of its latest match lie. It makes no match object."""

    def __init__(self) -> None:
        self.end: i64 = 0
        self._found: re.Match[str] | None = None
        self._starts: Final = vec[i64]([0] * (MAX_GROUPS + 1))
        self._ends: Final = vec[i64]([0] * (MAX_GROUPS + 1))
        self._closed: i64 = 0  # a bit for each group

    def match(self, pattern: Pattern, text: str, data: bytes, start: i64, end: i64) -> bool:
        """`data` is `text` as bytes."""
        if COMPILED:
            self.end = self.follow(pattern.steps, data, start, end)
            if self.end != UNDECIDED:
                return self.end != NO_MATCH
        found = self._found = pattern.regex.match(text, start, end)
        if found is None:
            return False
        self.end = found.end()
        return True

    def span(self, group: i64) -> tuple[i64, i64]:
        """Both are -1 for a group that took no part."""
        if self._found is not None:
            start, end = self._found.span(group)
            return start, end
        if self._closed >> group & 1:
            return self._starts[group], self._ends[group]
        return -1, -1

    def follow(self, steps: vec[Step], data: bytes, at: i64, end: i64) -> i64:
        """Where the match ends, or NO_MATCH, or UNDECIDED."""
        self._found, self._closed = None, 0
        if len(steps) == 0:
            return UNDECIDED
        number: i64 = 0
        while number < len(steps):
            step = steps[number]
            number += 1
            if step.literal.size:
                found = _find(step, data, at, end)
                if found < 0:
                    if step.if_missing < 0:
                        return step.if_missing
                    number = step.if_missing
                    continue
                at = found + step.literal.size
            if step.opens != NONE:
                self._starts[step.opens] = at
            run_start, limit, members = at, min(end, at + step.most), step.members
            while at < limit and members[i64(data[at])]:
                at += 1
            if at - run_start < step.least:
                return UNDECIDED
            if step.closes != NONE:
                self._ends[step.closes] = at
                self._closed |= 1 << step.closes
        return at


def _find(step: Step, data: bytes, start: i64, end: i64) -> i64:
    if step.seek == HERE:
        return start if step.literal.is_at(data, start, end) else i64(-1)
    if step.barrier != NONE:
        barrier = find_byte(data, step.barrier, start, end)
        if barrier >= 0:
            end = min(end, barrier + step.literal.size)
    return step.literal.find(data, start, end) if step.seek == FIRST else step.literal.rfind(data, start, end)
