"""Rewrites a regular expression as the steps of the first attempt that `re` would make at it.

Only the syntax that log messages need is known here. An expression with any other has no steps.
"""

import re
from functools import cache
from typing import Final

from mypy_extensions import i64

from kvwatch.fast.scan import Literal

FLAGS: Final = re.ASCII | re.DOTALL
NONE: Final = -1
MAX_GROUPS: Final = 15

# Where a step looks for its literal.
HERE: Final = 0
FIRST: Final = 1
LAST: Final = 2
# What it means if the literal is missing, outside an optional part.
NO_MATCH: Final = -1
UNDECIDED: Final = -2

_ENDLESS: Final = 1 << 30
_TOKEN: Final = re.compile(
    r"(?P<open>\((?:\?P<\w+>|\?:)?(?!\?))|(?P<close>\)\??)|(?P<bar>\|)"
    r"|(?:(?P<set>\[(?:\\.|[^]\\])+\]|\\[dw]|\.)|(?P<char>\\\W|[^\\()[|*+?{^$]))"
    r"(?:(?P<sign>[*+?])|\{(?P<least>\d+),(?P<most>\d+)\})?(?P<manner>[?+]?)"
)
_ALL_BUT_ONE: Final = re.compile(r"\.|\[\^(\\\W|[^\\])\]")
_REPEATS: Final = {"": (1, 1), "*": (0, _ENDLESS), "+": (1, _ENDLESS), "?": (0, 1)}
# The parts of a step, in their order.
_SEEK: Final = 0
_LITERAL: Final = 1
_OPEN: Final = 2
_RUN: Final = 3
_CLOSE: Final = 4

Tokens = list[re.Match[str]]


class Step:
    """Finds a literal, opens a group, takes a run of characters and closes a group. Any of these may be absent."""

    def __init__(self, if_missing: i64) -> None:
        self.seek: i64 = HERE
        self.barrier: i64 = NONE  # a byte that the search does not pass
        self.literal = Literal("")
        self.if_missing = if_missing  # or the step after the optional part that this one begins
        self.opens: i64 = NONE
        self.members = b""  # 1 for each byte that belongs in the run
        self.least: i64 = 0
        self.most: i64 = 0
        self.closes: i64 = NONE


def steps_of(expression: str) -> list[Step]:
    tokens = list(_TOKEN.finditer(expression))
    if "".join([token[0] for token in tokens]) != expression:
        return []
    builder = _StepBuilder()
    builder.add_choice(tokens, False)
    return builder.steps if builder.understood else []


class _StepBuilder:
    """Walks the tokens of an expression and appends steps. `understood` turns False at syntax that it lacks."""

    def __init__(self) -> None:
        self.steps = [Step(NO_MATCH)]  # no choice is made before the first, so there is no other attempt
        self.understood = True
        self._next_part = _SEEK
        self._groups = 0

    def add_choice(self, tokens: Tokens, optional: bool) -> None:
        """`tokens` are a group's inside. Only its first alternative gets steps."""
        bar = _first_outside(tokens, 0, "bar")
        if any(token["open"] for token in tokens[bar:]):
            self.understood = False
        if bar + 1 == len(tokens) or (optional and bar == len(tokens)):
            entry = self._new_step()
            self._add_sequence(tokens[:bar])
            entry.if_missing, self._next_part = len(self.steps), _CLOSE + 1
            return
        if bar < len(tokens):  # a literal that is missing here rules out only this alternative
            self._next_part = max(self._next_part, _OPEN)
        self._add_sequence(tokens[:bar])

    def _add_sequence(self, tokens: Tokens) -> None:
        at = 0
        while at < len(tokens):
            if tokens[at]["open"]:
                close = _first_outside(tokens, at + 1, "close")
                self._add_group(tokens[at][0] != "(?:", tokens[at + 1 : close], tokens[close][0] == ")?")
                at = close
            else:
                self._add_atom(tokens[at], at + 1 < len(tokens) and _is_literal(tokens[at + 1]))
            at += 1

    def _add_group(self, capturing: bool, tokens: Tokens, optional: bool) -> None:
        if not capturing:
            self.add_choice(tokens, optional)
            return
        self._groups += 1
        group = self._groups
        if group > MAX_GROUPS:
            self.understood = False
        self._step_with(_OPEN).opens = group
        self.add_choice(tokens, False)
        self._step_with(_CLOSE).closes = group

    def _add_atom(self, token: re.Match[str], before_literal: bool) -> None:
        if _is_literal(token):
            step = self._step_with(_LITERAL)
            step.literal = Literal(step.literal.data.decode("latin-1") + token["char"][-1])
            self._next_part = _LITERAL
            return
        skipped = _ALL_BUT_ONE.fullmatch(token["set"] or "")
        if skipped and before_literal and token["sign"] == "*" and token["manner"] != "+":
            step = self._step_with(_SEEK)
            step.seek = FIRST if token["manner"] else LAST
            step.barrier = ord(skipped[1][-1]) if skipped[1] else NONE
            return
        if token["manner"] == "?":
            self.understood = False
        least, most = (int(token["least"]), int(token["most"])) if token["most"] else _REPEATS[token["sign"] or ""]
        step = self._step_with(_RUN)
        step.members, step.least, step.most = _members(token["set"] or token["char"]), least, most

    def _step_with(self, part: int) -> Step:
        step = self.steps[-1] if part >= self._next_part else self._new_step()
        self._next_part = part + 1
        return step

    def _new_step(self) -> Step:
        self.steps.append(Step(UNDECIDED))
        self._next_part = _SEEK
        return self.steps[-1]


def _is_literal(token: re.Match[str]) -> bool:
    return bool(token[0] == token["char"])


def _first_outside(tokens: Tokens, start: int, kind: str) -> int:
    """The first token of that kind that lies in no further group, or the end."""
    depth = 0
    for at in range(start, len(tokens)):
        if tokens[at][kind] and not depth:
            return at
        depth += bool(tokens[at]["open"]) - bool(tokens[at]["close"])
    return len(tokens)


@cache
def _members(atom: str) -> bytes:
    found = set(re.findall(atom, bytes(range(256)).decode("latin-1"), FLAGS))
    return bytes([chr(byte) in found for byte in range(256)])
