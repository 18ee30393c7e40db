"""Finds the SDK call that each handler of the entry worker served, by op, key and order."""

from typing import Final

from kvwatch.diagnose.spans import Span, SpanKind, descendants, duration_of, end_of
from kvwatch.logs.message_type import ENTRY
from kvwatch.logs.params import first_key
from kvwatch.logs.rpcs import ALLOCATING_RPCS, DIRECT_READ, WRITING_RPCS

_LOOK_AHEAD: Final = 64
_MAX_NESTING: Final = 8
_TIMER_GAP_US: Final = 100  # two handlers that fit a framework line within this of each other cannot be told apart


def match_handlers(calls: list[Span], handlers: list[Span]) -> tuple[list[list[Span]], list[Span]]:
    """Returns the handlers of each call, and the handlers that served none of the calls."""
    if not calls:
        return [], handlers
    if len(calls) > 1 and not all(call.rpc in ("Publish", "MultiPublish") for call in calls):
        return _match_several(calls, handlers), []
    others: list[Span] = []
    for handler in handlers:
        if not _could_serve(calls[0], handler):
            others.append(handler)
    if len(calls) > 1:
        return _match_several(calls, handlers), others
    return [[each for each in handlers if _could_serve(calls[0], each)] if others else handlers], others


def awaited_handlers(call: Span, handlers: list[Span]) -> list[Span]:
    """A routed SDK asks the owners of its keys side by side. Of such handlers, keeps the one that it waited for."""
    if any(handler.rpc for handler in handlers):  # an unknown operation beside a known one may be anything
        handlers = [each for each in handlers if each.access is None or each.access.operation.known]
    for rpc in sorted({handler.rpc for handler in handlers}):
        group = [handler for handler in handlers if handler.rpc == rpc]
        if _ran_side_by_side(group):
            awaited = _awaited(call, group)
            if awaited is not None:
                awaited.one_of_several = True
            handlers = [handler for handler in handlers if handler.rpc != rpc or handler is awaited]
    return handlers


def _ran_side_by_side(handlers: list[Span]) -> bool:
    """Different workers, for different keys. A retry on another worker has the same keys."""
    several = len({handler.process.key for handler in handlers}) == len(handlers) > 1
    keys = {_key(handler) for handler in handlers}
    return several and (len(keys) == len(handlers) or (keys == {""} and handlers[0].rpc == DIRECT_READ))


def _awaited(call: Span, handlers: list[Span]) -> Span | None:
    """None if the slowest call was to a worker that cannot be told from the others, or that logged nothing."""
    longest = max(handlers, key=duration_of)
    rpcs = [span for span in descendants(call, []) if span.kind is SpanKind.BREAKDOWN and span.hop == ENTRY]
    rpcs = [span for span in rpcs if span.rpc in ("", longest.rpc)]
    slowest = max(rpcs, key=duration_of) if rpcs else None
    if slowest is not None and slowest.took_us < longest.took_us:
        slowest = None
    for span in [call, *call.children]:
        span.children = [child for child in span.children if child is slowest or child not in rpcs]
    if slowest is None or slowest.breakdown is None:
        return _last_to_end(call, handlers) or longest
    handler_us = slowest.breakdown.handler_us
    gaps_us = [abs(handler_us - handler.took_us) for handler in handlers]
    best_us, next_us = sorted(gaps_us)[:2]
    if slowest.unanswered or best_us > _TIMER_GAP_US + handler_us // 2:
        return None
    if next_us - best_us < _TIMER_GAP_US:
        slowest.candidates = tuple([handler.process.name for handler in handlers])
        return None
    return handlers[gaps_us.index(best_us)]


def _last_to_end(call: Span, handlers: list[Span]) -> Span | None:
    """The one that ended most of the call after all the others, if the clocks put them all inside the call."""
    in_order = sorted(handlers, key=end_of)
    before, last = in_order[-2:]
    inside = call.start_us <= in_order[0].start_us and last.end_us <= call.end_us
    return last if inside and 2 * (last.end_us - before.end_us) > call.took_us else None


def _could_serve(call: Span, handler: Span) -> bool:
    """A parked Get is answered by the thread of the Set that it waited for, and under that Set's id."""
    return handler.rpc != "Get" or call.rpc not in WRITING_RPCS


def _match_several(calls: list[Span], handlers: list[Span]) -> list[list[Span]]:
    """The handlers of each call. Both lists are in the order of their ends."""
    matched: list[list[Span]] = [[] for _ in calls]
    waiting: dict[tuple[str, str], list[int]] = {}
    for at in range(len(calls) - 1, -1, -1):
        call = calls[at]
        if at == 0 or not _contains(call, calls[at - 1]):
            family = _family(call.rpc)
            waiting.setdefault((family, _key(call)), []).append(at)
            if _key(call):
                waiting.setdefault((family, ""), []).append(at)
    finished: set[int] = set()
    for handler in handlers:
        family = _family(handler.rpc)
        queue = waiting.get((family, _key(handler))) or waiting.get((family, "")) or waiting.get(("", ""))
        if not queue:
            continue
        while len(queue) > 1 and queue[-1] in finished:
            queue.pop()
        at = queue[-1]
        for candidate in queue[: -_LOOK_AHEAD - 1 : -1]:  # a call that got no handler must not shift the rest
            if calls[candidate].took_us >= handler.took_us // 2 or calls[candidate].failed:
                at = candidate
                break
        matched[at].append(handler)
        preliminary = handler.rpc in ALLOCATING_RPCS and calls[at].rpc not in ALLOCATING_RPCS
        if not preliminary and (not handler.failed or calls[at].failed):
            finished.add(at)
    _copy_to_outer_calls(calls, matched)
    return matched


def _copy_to_outer_calls(calls: list[Span], matched: list[list[Span]]) -> None:
    """A call made of other calls waited for all that they waited for."""
    outermost: list[tuple[int, int]] = []  # index and depth
    for at, call in enumerate(calls):
        depth = 0
        while outermost and _contains(call, calls[outermost[-1][0]]):
            inner, inner_depth = outermost.pop()
            depth = max(depth, inner_depth + 1)
            if depth <= _MAX_NESTING:
                matched[at] = matched[inner] + matched[at]
        outermost.append((at, depth))


def _contains(outer: Span, inner: Span) -> bool:
    same_process = outer.process.key == inner.process.key
    return same_process and outer.start_us < inner.end_us - inner.took_us // 2 and outer.thread == inner.thread


def _family(rpc: str) -> str:
    return "write" if rpc in WRITING_RPCS else "Get" if rpc == DIRECT_READ else rpc


def _key(span: Span) -> str:
    return first_key(span.access.params) if span.access is not None else ""
