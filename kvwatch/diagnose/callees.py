"""Matches what callees logged to the calls that they served: by address, name and duration, never by clock."""

from typing import Final

from mypy_extensions import i64

from kvwatch.diagnose import phases
from kvwatch.diagnose.lists import NOTHING, joined, plus
from kvwatch.diagnose.span import HOP_PHASES, Kind, Span
from kvwatch.logs.message_type import DATA, META
from kvwatch.logs.operations import ONWARD_RPCS

_CANDIDATES: Final = 32  # the calls nearest in duration that one handler is tried against
_TIMER_GAP_US: Final = 300  # between a framework's timer and the handler's own


def onward_calls(span: Span) -> list[Span]:
    """The innermost calls to masters and data workers below `span`."""
    found: list[Span] = NOTHING
    for inner in span.children:
        found = _collect(inner, found)
    for inner in span.parts:
        found = _collect(inner, found)
    return found


def _collect(span: Span, found: list[Span]) -> list[Span]:
    if (span.kind is Kind.RPC or span.kind is Kind.WIRE) and (span.hop == META or span.hop == DATA):
        below = onward_calls(span)
        return joined(found, below) if below else plus(found, span)
    return found


def mark_local(calls: list[Span], address: str) -> None:
    """A call to a master in the caller's own process is that master's time."""
    for call in calls:
        if call.hop != META or call.kind is Kind.WIRE:
            continue
        served_here = bool(call.peer) and any(child.kind is Kind.SERVE for child in call.children)
        if served_here or (address and call.peer == address):
            call.phase, call.callee = phases.META_PROCESS, call.process.name


def expected_us(call: Span) -> i64:
    wire = call.wire
    return wire.handler_us if wire is not None and wire.handler_us else call.took_us


def took_us(span: Span) -> i64:
    return span.took_us


def match_serves(calls: list[Span], serves: list[Span]) -> list[Span]:
    """Puts each serve into the call that it fits best, and returns those that fit none."""
    free = [call for call in calls if call.phase != phases.META_PROCESS]
    if len(free) > _CANDIDATES:
        free.sort(key=expected_us)
    unmatched: list[Span] = NOTHING
    for serve in sorted(serves, key=took_us, reverse=True) if len(serves) > 1 else serves:
        first = max(0, _position(free, serve.took_us) - _CANDIDATES // 2) if len(free) > _CANDIDATES else 0
        best, best_misfit, rivals = -1, 0, 0
        for at in range(first, min(len(free), first + _CANDIDATES)):
            call = free[at]
            if _could_serve(call, serve):
                rivals += 1
                misfit = misfit_us(call, serve)
                if best < 0 or misfit < best_misfit:
                    best, best_misfit = at, misfit
        if best < 0:
            unmatched = plus(unmatched, serve)
            continue
        call = free.pop(best)
        call.add_part(serve)
        if not call.peer or call.peer == serve.peer or (rivals == 1 and len(calls) <= 2):
            call.callee = serve.process.name
    return unmatched


def _position(calls: list[Span], duration_us: i64) -> int:
    low, high = 0, len(calls)
    while low < high:
        middle = (low + high) >> 1
        if expected_us(calls[middle]) < duration_us:
            low = middle + 1
        else:
            high = middle
    return low


def misfit_us(call: Span, serve: Span) -> i64:
    """A callee's timer stops after its reply, so it may overrun its call, but seldom by much."""
    spare_us = expected_us(call) - serve.took_us
    return spare_us if spare_us >= 0 else -4 * spare_us


def _could_serve(call: Span, serve: Span) -> bool:
    if call.hop != serve.hop or (call.rpc and serve.rpc and call.rpc != serve.rpc):
        return False
    if call.peer and serve.peer and call.peer != serve.peer:
        return False
    if call.silent:
        # A short handler of a call that got no answer most likely ran after its caller had left.
        return 2 * serve.took_us >= call.took_us
    if call.peer and call.peer == serve.peer:
        return True
    wire = call.wire
    if wire is not None and wire.handler_us and not serve.stand_in:
        gap_us = abs(wire.handler_us - serve.took_us)
        return gap_us <= _TIMER_GAP_US + serve.slack_us + wire.handler_us // 2
    return serve.took_us <= 2 * call.took_us + _TIMER_GAP_US


def attach_unmatched(parent: Span, rpc: str, calls: list[Span], serves: list[Span]) -> list[Span]:
    """Where a hop's call was not logged at all, its longest handler hangs from `parent`.

    The others may have run beside that one, so they are not added. Returns the serves not used.
    """
    wanted = ONWARD_RPCS.get(rpc) if parent.kind is Kind.HANDLER else frozenset({"QueryAndGet", "Pull"})
    rest = serves
    for hop in (META, DATA):
        if any(call.hop == hop and call.rpc != "RemoveMeta" for call in calls):
            continue
        longest: Span | None = None
        for serve in rest:
            expected = not serve.rpc or wanted is None or serve.rpc in wanted
            # A master that sends the value inside its reply prints the stand-in of a pull.
            is_inline = serve.stand_in and not serve.children
            fits = serve.hop == hop and expected and not is_inline and serve.took_us <= 2 * parent.took_us
            if fits and (longest is None or serve.took_us > longest.took_us):
                longest = serve
        if longest is not None and HOP_PHASES[hop].process not in [child.phase for child in parent.children]:
            parent.add_part(longest)
            rest = [serve for serve in rest if serve is not longest]
    return rest
