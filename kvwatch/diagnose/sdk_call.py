"""Builds the tree of one SDK call from the SDK's own spans and the handlers that served it.

An attempt is one RPC from the SDK to its entry worker. Each handler goes into the attempt that it fits best.

This is the one place that compares two pods' clocks. It only asks whether a handler began inside the SDK's span, time
zones aside. The answer can divide a duration into "before" and "after", but never makes one longer.
"""

from typing import Final

from kvwatch.base.stamps import SECOND_US, without_zone
from kvwatch.diagnose import phases
from kvwatch.diagnose.callee_matching import misfit_us
from kvwatch.diagnose.spans import Span, SpanKind, descendants, duration_of, total_us
from kvwatch.logs.message_type import ENTRY, META
from kvwatch.logs.rpcs import DIRECT_READ, FailedCall, failed_call
from kvwatch.logs.statuses import UNANSWERED_STATUSES

_CLOCKS_AGREE_US: Final = 2 * SECOND_US  # further apart than this, two stamps say nothing about order
_MOST_OF_A_WAIT: Final = 0.8  # a worker gives up a little before its caller does
_MAX_ATTEMPTS: Final = 256  # that one handler is tried against


def adopt_own(call: Span, spans: list[Span], entry_address: str) -> None:
    """Gives `call` the spans of the SDK's process that ended during it."""
    call.peer = entry_address
    for span in spans:
        if span.kind is SpanKind.INSTANT and span.unanswered and span.peer:
            call.instants.append(span)
        if span.kind is SpanKind.INSTANT or span.kind is SpanKind.CALLEE:
            continue
        if not span.phase:
            span.set_hop(ENTRY)
        if span.hop == ENTRY and not span.peer:
            span.peer = entry_address
        call.children.append(span)


def name_failed_callee(call: Span) -> None:
    """Takes the callee of a failed call from its status text, or else from the last error that the SDK logged."""
    record = call.access
    failure = failed_call(record.reply) if record is not None else None
    if failure is None and call.instants:
        failure = FailedCall(call.instants[-1].hop, call.instants[-1].peer, False)
    if record is None or failure is None or failure.by_worker:
        return
    rpcs = [span for span in descendants(call, []) if span.is_rpc() and _is_on_hop(span, failure.hop)]
    if failure.hop == ENTRY or not rpcs:
        call.peer = call.peer or failure.callee
    last_us = max([span.end_us for span in rpcs if span not in call.unplaced], default=0)
    for span in rpcs:
        if span.peer in ("", failure.callee) and (span.unanswered or span.end_us >= last_us):
            span.peer = failure.callee
            if failure.hop != ENTRY and record.status in UNANSWERED_STATUSES:
                span.unanswered = True  # the lines of a direct read have no status


def _is_on_hop(rpc: Span, hop: str) -> bool:
    """A status text does not say whether a master served a direct read, or an entry worker."""
    return rpc.hop == hop or (hop == META and rpc.rpc == DIRECT_READ)


def _was_passed_back(reply: str) -> bool:
    """Whether a timeout was the worker's own, further on. The worker itself did answer then."""
    failure = failed_call(reply)
    return "to master" in reply or (failure is not None and failure.by_worker)


def attach_handlers(call: Span, handlers: list[Span], lone: bool) -> int:
    """Puts the handlers into the call's attempts. Returns how many were still at work when the caller had left.

    `lone` says that the trace has no recognised line but the call's access record.
    """
    attempts = _on_entry_hop(call.children)
    if call.unplaced:
        attempts = attempts + _on_entry_hop(call.unplaced)
    if not attempts:
        if not handlers and call.has_rpcs():  # a direct read
            return 0
        call.phase = phases.UNOBSERVED if lone and not call.unplaced and not handlers else phases.ENTRY_RPC
        record = call.access
        if record is not None and record.status in UNANSWERED_STATUSES:
            call.unanswered = not _was_passed_back(record.reply)
            if call.unanswered and call.peer:
                call.phase = phases.ENTRY_RPC
        return _serve_untimed(call, handlers)

    final_timed = False
    for attempt in attempts:
        final_timed = final_timed or attempt.unanswered or not call.rpc or attempt.rpc in ("", call.rpc, DIRECT_READ)
    abandoned = 0
    untimed: list[Span] = []
    for handler in sorted(handlers, key=duration_of, reverse=True) if len(handlers) > 1 else handlers:
        best = _best_attempt(call, attempts, handler)
        if best is None:
            untimed.append(handler)
        elif not _serve(best, handler, _is_positioned(call, best)):
            abandoned += 1
    if untimed or not final_timed:
        call.phase = phases.ENTRY_RPC
        for handler in untimed:
            call.unplaced.append(handler)
            call.callee = _pod(handler)
    return abandoned


def mark_device_copy(call: Span) -> None:
    """In a hetero call that succeeded, the time outside the RPCs is mostly the copy to or from the device."""
    if not call.failed and call.phase != phases.UNOBSERVED:
        call.phase = phases.CLIENT_DEVICE


def _on_entry_hop(spans: list[Span]) -> list[Span]:
    for span in spans:
        if span.hop != ENTRY:
            return [each for each in spans if each.hop == ENTRY]
    return spans


def _is_positioned(call: Span, attempt: Span) -> bool:
    return not call.unplaced or attempt not in call.unplaced


def _best_attempt(call: Span, attempts: list[Span], handler: Span) -> Span | None:
    best: Span | None = None
    best_misfit = 0
    untimed_us = call.took_us - total_us(attempts)
    for attempt in attempts[:_MAX_ATTEMPTS] if len(attempts) > _MAX_ATTEMPTS else attempts:
        if attempt.rpc and handler.rpc and attempt.rpc != handler.rpc:
            continue
        misfit = misfit_us(attempt, handler)
        if not attempt.rpc and misfit > handler.took_us + 300 and handler.took_us <= untimed_us:
            continue  # a framework line of some other RPC
        if attempt.callee and not attempt.unanswered:
            # A Get's line times one attempt. The other RPCs' lines include their retries.
            if (attempt.rpc == "Get" or attempt.kind is SpanKind.BREAKDOWN) and handler.took_us <= untimed_us:
                continue
            misfit += 4 * call.took_us
        elif attempt.unanswered and len(attempts) > 1 and _lead_us(attempt, handler) < 0:
            misfit += attempt.took_us // 2
        if best is None or misfit < best_misfit:
            best, best_misfit = attempt, misfit
    return best


def _pod(handler: Span) -> str:
    return "" if handler.fallback else handler.process.name


def _start_offset_us(outer: Span, handler: Span) -> int:
    return without_zone(handler.end_us - handler.took_us - (outer.end_us - outer.took_us))


def _lead_us(outer: Span, handler: Span) -> int:
    """How far into `outer` the handler began, or -1 if the clocks do not put it inside."""
    offset_us = _start_offset_us(outer, handler)
    return offset_us if 0 <= offset_us <= outer.took_us and not handler.fallback else -1


def _serve(attempt: Span, handler: Span, positioned: bool) -> bool:
    """Puts the handler into the attempt. False if the caller gave up before the handler was done."""
    breakdown = _free_breakdown(attempt, handler)
    lead_us = _lead_us(attempt, handler) if positioned else -1
    if attempt.callee and attempt.rpc == "Get" and not attempt.unanswered:
        return False
    attempt.callee = _pod(handler)
    attempt.peer = attempt.peer or handler.peer
    if breakdown is not None:
        attempt.unanswered = False
        breakdown.unplaced.append(handler)
        breakdown.callee = attempt.callee
        if lead_us >= 0 and breakdown is not attempt:
            attempt.lead_us = max(0, breakdown.start_us - attempt.start_us)
        return True
    holder = attempt
    for child in attempt.children:
        child.callee = attempt.callee
        if child.breakdown is not None and not child.unplaced and (child.unanswered or not child.breakdown.handler_us):
            holder = child  # a framework line that knows nothing of the server
    if attempt.unanswered and _relayed_failure(attempt, handler, lead_us):
        attempt.unanswered = False
    if attempt.unanswered and not _began_in_time(attempt, handler, lead_us):
        return False
    holder.unplaced.append(handler)
    if holder.lead_us < 0:
        holder.lead_us = lead_us
    _add_queues(holder, handler)
    return not attempt.unanswered


def _free_breakdown(attempt: Span, handler: Span) -> Span | None:
    """The answered framework line of this attempt that fits the handler best."""
    best: Span | None = None
    if attempt.kind is SpanKind.BREAKDOWN:
        return attempt if _is_free(attempt) else None
    for span in attempt.children:
        if _is_free(span) and (best is None or misfit_us(span, handler) < misfit_us(best, handler)):
            best = span
    if best is not None and handler.took_us > 2 * best.took_us:
        untimed_us = attempt.took_us - total_us(attempt.children)
        if handler.took_us <= untimed_us:
            return None  # it served a retry that printed no framework line
    return best


def _is_free(span: Span) -> bool:
    return span.breakdown is not None and span.breakdown.handler_us > 0 and not span.unanswered and not span.unplaced


def _began_after(outer: Span, handler: Span) -> bool:
    return outer.took_us < _start_offset_us(outer, handler) <= outer.took_us + _CLOCKS_AGREE_US


def _relayed_failure(outer: Span, handler: Span, lead_us: int) -> bool:
    """The worker did answer in time, with a timeout of its own."""
    if not handler.failed or handler.access is None or not _began_in_time(outer, handler, lead_us):
        return False
    return max(lead_us, 0) + handler.took_us <= outer.took_us + 1000 and handler.took_us <= outer.took_us


def _began_in_time(outer: Span, handler: Span, lead_us: int) -> bool:
    """Where clocks cannot say, only a handler about as long as the wait can explain it."""
    if lead_us >= 0:
        return True
    return not _began_after(outer, handler) and handler.took_us >= _MOST_OF_A_WAIT * outer.took_us


def _add_queues(holder: Span, handler: Span) -> None:
    """With no framework line from the SDK, the worker's own queue lines still place part of the time."""
    if handler.queued_us and not holder.unanswered:
        queue = Span(SpanKind.STEP, phases.ENTRY_QUEUE, handler.process, 0, 0, handler.queued_us)
        holder.unplaced.append(queue)
        if holder.lead_us > 0 and handler.lead_us > 0:
            holder.lead_us = max(0, holder.lead_us - handler.lead_us)


def _serve_untimed(call: Span, handlers: list[Span]) -> int:
    """No RPC was timed, so the call itself stands for them."""
    if not handlers:
        return 0
    placed = not call.children and not call.unplaced  # a reported copy has no place in time
    last = handlers[-1]
    call.callee, call.peer = _pod(last), call.peer or last.peer
    if call.unanswered and _relayed_failure(call, last, _lead_us(call, last)):
        call.unanswered = False
    counted = handlers
    abandoned = 0
    if call.unanswered:
        counted = [
            handler
            for handler in handlers
            if handler.rpc != last.rpc or _began_in_time(call, handler, _lead_us(call, handler))
        ]
        abandoned = len([handler for handler in handlers if handler.rpc == last.rpc])
    for handler in counted:
        call.unplaced.append(handler)
        placed = placed and _lead_us(call, handler) >= 0
    if placed and counted:
        call.lead_us = _lead_us(call, counted[0])
        if len(counted) > 1:
            call.trail_us = max(0, call.took_us - _lead_us(call, counted[-1]) - counted[-1].took_us)
    for handler in counted:
        _add_queues(call, handler)
    return abandoned
