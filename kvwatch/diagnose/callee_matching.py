"""Finds the call that each handler of a master or data worker served, and so whom each call went to.

They are matched by address, RPC name and duration. Timestamps are never used, since the two clocks differ. A callee is
known by the address that its caller announced, or else by a match of one call to one callee. Among several, a like
duration places a handler, but names nobody.
"""

from bisect import bisect_left
from typing import Final

from kvwatch.diagnose import phases
from kvwatch.diagnose.process_spans import ProcessSpans, TraceFacts
from kvwatch.diagnose.spans import HOP_PHASES, Span, SpanKind, duration_of, total_us
from kvwatch.logs.message_type import DATA, META
from kvwatch.logs.rpcs import FANNING_RPCS, ONWARD_RPCS

_CANDIDATES: Final = 32  # the calls nearest in duration that one handler is tried against
_TIMER_GAP_US: Final = 300  # between a framework's timer and the handler's own


def onward_calls(span: Span) -> list[Span]:
    """The innermost calls to masters and data workers below `span`."""
    found: list[Span] = []
    for inner in span.children + span.unplaced if span.unplaced else span.children:
        if inner.is_rpc() and (inner.hop == META or inner.hop == DATA):
            found += onward_calls(inner) or [inner]
    return found


def mark_local(calls: list[Span], address: str) -> None:
    """A call to a master in the caller's own process is that master's time."""
    for call in calls:
        if call.hop != META or call.kind is SpanKind.BREAKDOWN:
            continue
        served_here = bool(call.peer) and any(child.kind is SpanKind.CALLEE for child in call.children)
        if served_here or (address and call.peer == address):
            call.phase, call.callee = phases.META_PROCESS, call.process.name


def expected_us(call: Span) -> int:
    """How long the handler of `call` should have taken, at most."""
    breakdown = call.breakdown
    return breakdown.handler_us if breakdown is not None and breakdown.handler_us else call.took_us


def match_callees(calls: list[Span], callees: list[Span]) -> list[Span]:
    """Puts each callee's handler into the call that it fits best, and returns those that fit none."""
    free = [call for call in calls if call.phase != phases.META_PROCESS]
    if len(free) > _CANDIDATES:
        free.sort(key=expected_us)
    unmatched: list[Span] = []
    for callee in sorted(callees, key=duration_of, reverse=True) if len(callees) > 1 else callees:
        first = (
            max(0, bisect_left(free, callee.took_us, key=expected_us) - _CANDIDATES // 2)
            if len(free) > _CANDIDATES
            else 0
        )
        best, best_misfit = -1, 0
        for at in range(first, min(len(free), first + _CANDIDATES)):
            call = free[at]
            if _could_serve(call, callee):
                misfit = misfit_us(call, callee)
                if best < 0 or misfit < best_misfit:
                    best, best_misfit = at, misfit
        if best < 0:
            unmatched.append(callee)
        else:
            free.pop(best).unplaced.append(callee)
    return unmatched


def fill_gaps(handler: Span, callees: list[Span]) -> list[Span]:
    """An attempt or a branch whose callee was slow often prints no framework line, while a quick one beside it does.

    Puts such callees into the span that holds all attempts or branches. Returns the callees not used.
    """
    for call in [handler] if handler.rpc in FANNING_RPCS else handler.children[:_CANDIDATES]:
        timed = [child for child in call.children if child.hop == META and child.is_rpc()]
        side_by_side = call is handler or bool(call.candidates)
        room_us = call.took_us - (0 if side_by_side else total_us(timed))
        for callee in sorted(callees, key=duration_of, reverse=True) if timed else []:
            fits = callee.rpc in ONWARD_RPCS[handler.rpc] if call is handler else _is_same_rpc(call, callee)
            if not fits or callee.took_us > room_us + _TIMER_GAP_US:
                continue
            if side_by_side:
                if any(child.took_us >= callee.took_us for child in timed):
                    break
                call.children = [child for child in call.children if child not in timed]  # they ended sooner
                room_us = 0
            call.unplaced.append(callee)
            room_us -= callee.took_us
            callees = [each for each in callees if each is not callee]
    return callees


def name_callees(calls: list[Span], processes: list[ProcessSpans], facts: TraceFacts) -> None:
    """Gives each call its `callee`, if the lines show which pod that was, or else the `candidates` for it."""
    for hop in (META, DATA):
        own = [call for call in calls if call.hop == hop and not call.callee]
        if not own:
            continue
        caller = own[0].process
        pods = tuple([each.process.name for each in processes if hop in each.served and each.process is not caller])
        to_one = len(pods) == 1 and _go_to_one(own) and not (hop == META and facts.asked_several)
        for call in own:
            served = call.unplaced[-1] if call.unplaced and call.unplaced[-1].kind is SpanKind.CALLEE else None
            if served is None:
                if not call.peer and not call.candidates and not call.unanswered:
                    call.callee, call.candidates = (pods[0], ()) if to_one else ("", pods)
            elif to_one or (call.peer == served.peer if call.peer else _stands_out(served, call, facts.callees)):
                call.callee = served.process.name
            else:
                served.guessed = True
                if not call.peer and not call.candidates:
                    call.candidates = pods


def _go_to_one(calls: list[Span]) -> bool:
    """Whether the calls are attempts, and no branches: they have one address, or one thread."""
    first = calls[0]
    return all(
        not call.candidates and call.peer == first.peer and (call.peer or call.thread == first.thread) for call in calls
    )


def _stands_out(served: Span, call: Span, callees: list[Span]) -> bool:
    """Whether a handler took most of the call, and no other pod's took nearly as long."""
    if 2 * served.took_us < call.took_us:
        return False
    return not any(
        other.process is not served.process and _is_same_rpc(served, other) and 2 * other.took_us >= served.took_us
        for other in callees[:_CANDIDATES]
    )


def misfit_us(call: Span, callee: Span) -> int:
    """How badly a handler's duration fits a call. It may overrun a little: its timer stops after the reply."""
    spare_us = expected_us(call) - callee.took_us
    return spare_us if spare_us >= 0 else -4 * spare_us


def _is_same_rpc(call: Span, callee: Span) -> bool:
    if call.hop != callee.hop or (call.rpc and callee.rpc and call.rpc != callee.rpc):
        return False
    return call.kind is SpanKind.CALLEE or not call.peer or not callee.peer or call.peer == callee.peer


def _could_serve(call: Span, callee: Span) -> bool:
    if not _is_same_rpc(call, callee):
        return False
    if call.unanswered:
        # A short handler of a call that got no answer most likely ran after its caller had left.
        return 2 * callee.took_us >= call.took_us
    breakdown, addressed = call.breakdown, bool(call.peer) and call.peer == callee.peer
    if breakdown is not None and breakdown.handler_us and not callee.fallback and not addressed:
        gap_us = abs(breakdown.handler_us - callee.took_us)
        return gap_us <= _TIMER_GAP_US + callee.slack_us + breakdown.handler_us // 2
    return callee.took_us <= 2 * call.took_us + _TIMER_GAP_US


def attach_unmatched(parent: Span, rpc: str, calls: list[Span], callees: list[Span]) -> list[Span]:
    """Where a hop's call was not logged at all, its longest handler hangs from `parent`.

    The others may have run beside that one, so they are not added. Returns the callees not used.
    """
    wanted = ONWARD_RPCS.get(rpc) if parent.kind is SpanKind.HANDLER else frozenset({"QueryAndGet", "Pull"})
    rest = callees
    for hop in (META, DATA):
        if any(call.hop == hop and call.rpc != "RemoveMeta" for call in calls):
            continue
        longest: Span | None = None
        for callee in rest:
            expected = not callee.rpc or wanted is None or callee.rpc in wanted
            # A master that sends the value inside its reply prints the fallback line of a pull.
            is_inline = callee.fallback and not callee.children
            fits = callee.hop == hop and expected and not is_inline and callee.took_us <= 2 * parent.took_us
            if fits and (longest is None or callee.took_us > longest.took_us):
                longest = callee
        if longest is not None and HOP_PHASES[hop].process not in [child.phase for child in parent.children]:
            parent.unplaced.append(longest)
            rest = [callee for callee in rest if callee is not longest]
    return rest
