"""Which spans of one process lie inside which.

`orphans` are the spans without a parent, in the order of their ends. `begun` has the call that each thread announced.
"""

from typing import Final

from kvwatch.diagnose.spans import Span, SpanKind
from kvwatch.logs.message_type import DATA, META, NOTIFY

MAX_PEERS: Final = 64
MAX_PASSED_OVER: Final = 256  # spans of other threads that one adoption looks past


def adopt_into_rpc(span: Span, inside: list[Span], fans_out: bool) -> None:
    announced: list[str] = []
    for inner in inside:
        if inner.kind is not SpanKind.INSTANT:
            span.children.append(inner)
        elif inner.unanswered:
            span.unanswered = True
        elif inner.hop == span.hop and inner.peer and inner.peer not in announced[:MAX_PEERS]:
            announced.append(inner.peer)
    if fans_out and len(announced) > 1:
        # A branch with a line of its own has its own time.
        timed = {child.peer for child in span.children}
        span.candidates = tuple([peer for peer in announced if peer not in timed] or announced)
    elif announced and not span.peer:
        span.peer = announced[0]
    for inner in span.children:
        if inner.breakdown is not None and not (inner.breakdown.method and inner.hop) and inner.hop != NOTIFY:
            inner.peer = span.peer or (inner.peer if inner.hop == span.hop or span.candidates else "")
            inner.set_hop(span.hop)
            inner.rpc = span.rpc
        elif inner.hop == span.hop and inner.kind is not SpanKind.CALLEE and not inner.peer:
            inner.peer = span.peer


def take_inside(orphans: list[Span], parent: Span, any_thread: bool, begun: dict[int, Span]) -> list[Span]:
    """Removes from `orphans`, and returns in order, what lies inside `parent` and can be part of it."""
    taken: list[Span] = []
    start_us = parent.end_us - parent.took_us - parent.slack_us
    at = len(orphans) - 1
    passed_over = 0
    while at >= 0 and passed_over < MAX_PASSED_OVER and orphans[at].end_us >= start_us:
        inner = orphans[at]
        on_its_thread = any_thread or inner.thread == parent.thread or _left_behind(inner, parent, begun)
        if on_its_thread and (inner.end_us > start_us or not inner.took_us) and _can_hold(parent, inner):
            taken.append(orphans.pop(at))
        else:
            passed_over += 1
        at -= 1
    taken.reverse()
    return taken


def has_finer(orphans: list[Span], span: Span) -> bool:
    """Whether a more exact line has already timed a call inside `span`."""
    for at in range(max(0, len(orphans) - MAX_PASSED_OVER), len(orphans)):
        inner = orphans[at]
        same_kind = inner.kind is span.kind and inner.hop == span.hop and inner.thread == span.thread
        if same_kind and inner.end_us > span.end_us - span.took_us:
            return True
    return False


def _left_behind(inner: Span, parent: Span, begun: dict[int, Span]) -> bool:
    """Whether a brpc framework line on another thread is part of this call, by its method."""
    named = inner.breakdown is not None and bool(inner.breakdown.method)
    return named and parent.kind is SpanKind.RPC and inner.rpc == parent.rpc and inner.thread not in begun


def _can_hold(parent: Span, inner: Span) -> bool:
    """Whether `inner`, which ended during `parent`, is of a kind that can happen inside it."""
    kind = inner.kind
    if parent.kind is SpanKind.URMA:
        return kind is SpanKind.URMA
    if kind is SpanKind.INSTANT:
        return not inner.failed
    if parent.kind is SpanKind.CALLEE:
        if kind is SpanKind.CALLEE:
            return inner.fallback and not parent.fallback
        if kind is SpanKind.STEP:
            return inner.hop == parent.hop
        if parent.hop == DATA:
            return kind is SpanKind.URMA
        return kind is SpanKind.BREAKDOWN or inner.hop == NOTIFY
    if kind is SpanKind.BREAKDOWN:
        return inner.thread == parent.thread or not inner.hop or inner.hop == parent.hop
    if parent.hop == META and (inner.hop == NOTIFY or (kind is SpanKind.CALLEE and inner.hop == META)):
        return True  # a local master
    # Calls nest one level deep at most, so that no input can build a tower of them.
    return kind is SpanKind.RPC and inner.hop == parent.hop and not _holds_rpc(inner)


def _holds_rpc(span: Span) -> bool:
    return any(child.kind is SpanKind.RPC for child in span.children)
