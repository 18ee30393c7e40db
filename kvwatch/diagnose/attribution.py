"""Attributes a request's total to phases: each microsecond once, to the innermost span that covers it.

Each span is given a budget and never spends more, so the phases add up whatever the lines claim.
"""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose import phases
from kvwatch.diagnose.certainty import Certainty
from kvwatch.diagnose.request import Bar
from kvwatch.diagnose.spans import HOP_PHASES, Span, SpanKind, handler_phase
from kvwatch.fast.numbers import SmallSums
from kvwatch.logs.event import RpcBreakdown
from kvwatch.logs.message_type import ENTRY, NOTIFY
from kvwatch.logs.rpcs import NOTIFYING_RPCS

_OVERLAP_US: Final = 50  # rounding can make two calls in a row seem to overlap by this much
_NOBODY: Final = frozenset({phases.ENTRY_KEY_WAIT, phases.UNOBSERVED})
# Time is in these only because no line inside has claimed it.
_LEFT_OVER: Final = frozenset(
    {phases.CLIENT_PROCESS, phases.CLIENT_DEVICE, phases.ENTRY_PROCESS, phases.META_PROCESS, phases.DATA_PROCESS}
)
_ON_CALLEE: Final = frozenset({phases.META_PROCESS, phases.DATA_PROCESS})


def waited_for(children: list[Span]) -> list[Span]:
    """The branches that the parent waited for: the last to end, the last to end before that one began, and so on."""
    if len(children) < 2:
        return children
    if len(children) == 2 and children[0].thread == children[1].thread:
        return children
    path = [children[-1]]
    for at in range(len(children) - 2, -1, -1):
        child, later = children[at], path[-1]
        if child.thread == later.thread or child.end_us <= later.end_us - later.took_us + _OVERLAP_US:
            path.append(child)
    path.reverse()
    return path


@mypyc_attr(acyclic=True)
class Attribution:
    """Walks one request's spans and adds to its `times`. Given a `certainty`, it also fills `bars`, the waterfall.

    If the trace is `truncated`, the time that no line explains is unobserved: the missing lines may have claimed it.
    """

    def __init__(self, times: SmallSums, certainty: Certainty | None, truncated: bool) -> None:
        self._truncated: Final = truncated
        self._times: Final = times
        self.bars: list[Bar] = []
        self._certainty: Final = certainty
        self._depth = 0
        self._callee = ""  # of the call being spent
        self._candidates: tuple[str, ...] = ()  # for it, if it is not known

    def spend(self, span: Span, budget_us: int, at_us: int) -> int:
        """Attributes up to `budget_us` to `span` and its children, and returns how much. `at_us` places the bars."""
        budget_us = min(budget_us, span.took_us + span.slack_us)
        if budget_us <= 0:
            return 0
        phase = span.phase if span.kind is SpanKind.STEP else self._seen(span.phase)
        bar = self._open(span, phase, at_us) if self._certainty is not None else None
        outer_callee, outer_candidates = self._callee, self._candidates
        if bar is not None and span.kind is not SpanKind.STEP and span.kind is not SpanKind.URMA and not span.guessed:
            self._callee = _callee(span) or (outer_callee if span.fallback else "")
            self._candidates = span.candidates or (outer_candidates if span.is_rpc() else ())
        breakdown = span.breakdown
        spent_us = 0
        if breakdown is not None and span.hop != NOTIFY:
            spent_us = self._spend_breakdown(span, breakdown, budget_us, at_us)
        elif span.hop != NOTIFY:
            spent_us = self._spend_inside(span, budget_us, at_us)
        own_us = max(0, min(budget_us, span.took_us) - spent_us)
        spent_us += own_us
        if span.lead_us >= 0 and span.phase == phases.ENTRY_RPC:
            own_us = self._split_delays(span, own_us, at_us, spent_us)
        self._add(phase, own_us)
        if bar is not None:
            bar.took_us, bar.own_us = spent_us, own_us
            self._name_candidates(bar)
            self._check_owner(bar, span)
            self._depth -= 1
            self._callee, self._candidates = outer_callee, outer_candidates
        return spent_us

    def _seen(self, phase: str) -> str:
        return phases.UNOBSERVED if self._truncated and phase in _LEFT_OVER else phase

    def _spend_inside(self, span: Span, budget_us: int, at_us: int) -> int:
        left_us = budget_us
        start_us = span.end_us - span.took_us
        next_us = at_us
        for child in waited_for(span.children):
            offset_us = max(0, child.end_us - child.took_us - start_us)
            # A caller that gave up waited for the start of this span, not for its end.
            allowed_us = min(left_us, budget_us - offset_us) if budget_us < span.took_us else left_us
            left_us -= self.spend(child, allowed_us, at_us + max(0, min(offset_us, budget_us - child.took_us)))
        if span.unplaced:
            held_us = 0
            if span.lead_us > 0:
                next_us += min(span.lead_us, max(0, left_us - span.unplaced[0].took_us))
                if span.unanswered:
                    held_us = min(span.lead_us, left_us)
                    next_us = at_us + held_us
            for part in span.unplaced:
                spent_us = self.spend(part, left_us - held_us, next_us)
                left_us -= spent_us
                next_us += spent_us
        return budget_us - left_us

    def _spend_breakdown(self, span: Span, breakdown: RpcBreakdown, budget_us: int, at_us: int) -> int:
        hop = HOP_PHASES[span.hop]
        own_queue = phases.CLIENT_QUEUE if span.hop == ENTRY or span.process.is_client else phases.ENTRY_QUEUE
        caller = span.process.name
        send_us = 0 if span.never_connected() else breakdown.send_us
        spent_us = self._add_leaf("send", own_queue, min(send_us, budget_us), at_us, caller, None)
        receive_us = min(breakdown.receive_us, budget_us - spent_us)
        budget_us -= receive_us
        if span.unanswered or not breakdown.handler_us:  # the server's fields are unknown, not zero
            spent_us += self._spend_inside(span, budget_us - spent_us, at_us + spent_us)
        else:
            callee = self._callee
            took_us = min(breakdown.network_us, budget_us - spent_us)
            spent_us += self._add_leaf("network, both ways", hop.network, took_us, at_us + spent_us, caller, callee)
            took_us = min(breakdown.queue_in_us, budget_us - spent_us)
            spent_us += self._add_leaf("request queue", hop.queue, took_us, at_us + spent_us, callee, None)
            spent_us += self._spend_handler(span, min(breakdown.handler_us, budget_us - spent_us), at_us + spent_us)
            took_us = min(breakdown.queue_out_us, budget_us - spent_us)
            spent_us += self._add_leaf("response queue", hop.queue, took_us, at_us + spent_us, callee, None)
        end_us = at_us + min(budget_us, span.took_us)
        return spent_us + self._add_leaf("receive", own_queue, receive_us, end_us, caller, None)

    def _spend_handler(self, span: Span, budget_us: int, at_us: int) -> int:
        phase = HOP_PHASES[span.hop].process
        left_us = budget_us
        for part in span.unplaced:
            left_us -= self.spend(part, left_us, at_us)
            if span.hop == ENTRY:
                phase = phases.ENTRY_KEY_WAIT if span.served_us else part.phase
        if span.hop == ENTRY and not span.unplaced:
            phase = handler_phase(span.rpc)
        phase = self._seen(phase)
        self._add_leaf("handler", phase, left_us, at_us + budget_us - left_us, self._callee, None)
        if left_us > 0 and self._certainty is not None:
            if phase == phases.META_PROCESS:
                _doubt(self.bars[-1], self._certainty.notified_unseen(span))
            elif phase == phases.ENTRY_PROCESS and span.unplaced:
                self._check_owner(self.bars[-1], span.unplaced[-1])
            elif phase == phases.ENTRY_PROCESS:
                self.bars[-1].uncertain = not self._certainty.understands(self._callee)
        return budget_us

    def _split_delays(self, span: Span, rest_us: int, at_us: int, whole_us: int) -> int:
        """Splits `rest_us` into the time before and after the handlers. Returns the time between two handlers."""
        caller, callee = span.process.name, self._callee
        lead_us = min(span.lead_us, rest_us)
        trail_us = rest_us - lead_us if span.trail_us < 0 else min(span.trail_us, rest_us - lead_us)
        first, second = callee if span.unanswered else caller, None if span.unanswered else callee
        self._add_leaf("before the handler", phases.REQUEST_DELAY, lead_us, at_us, first, second)
        trail_at_us = at_us + whole_us - trail_us
        self._add_leaf("after the handler", phases.RESPONSE_DELAY, trail_us, trail_at_us, first, second)
        if trail_us and self._certainty is not None and any(each.one_of_several for each in span.unplaced):
            _doubt(self.bars[-1], [])
        return rest_us - lead_us - trail_us

    def _add_leaf(self, label: str, phase: str, took_us: int, at_us: int, owner: str, other: str | None) -> int:
        self._add(phase, took_us)
        if self._certainty is not None and took_us > 0:
            owners = (owner,) if other is None else (owner, other)
            bar = Bar(self._depth, label, phase, at_us, () if phase in _NOBODY else owners)
            bar.took_us = bar.own_us = took_us
            self._name_candidates(bar)
            self.bars.append(bar)
        return took_us

    def _add(self, phase: str, took_us: int) -> None:
        if took_us > 0:
            self._times.add(phases.PHASE_NUMBERS[phase], took_us)

    def _open(self, span: Span, phase: str, at_us: int) -> Bar:
        bar = Bar(self._depth, _label(span), phase, at_us, () if phase in _NOBODY else self._owners(span))
        if span.unanswered or (span.kind is SpanKind.URMA and span.failed):
            bar.failed_path = (span.process.name, _callee(span))
        self.bars.append(bar)
        self._depth += 1
        return bar

    def _name_candidates(self, bar: Bar) -> None:
        if self._candidates and "" in bar.owners:
            bar.owners = tuple([owner for owner in bar.owners if owner])
            _doubt(bar, list(self._candidates))

    def _check_owner(self, bar: Bar, span: Span) -> None:
        """Marks the bar as uncertain if its owner is to be blamed only for want of lines."""
        certainty = self._certainty
        if certainty is None or not bar.own_us or not bar.owners:
            return
        if span.left_open:
            _doubt(bar, [])
        _doubt(bar, certainty.owners_that_refused(span))
        if span.is_rpc():
            _doubt(bar, certainty.notified_unseen(span))
        elif span.kind is SpanKind.STEP and span.rpc in NOTIFYING_RPCS:
            _doubt(bar, [])  # a summary's time of a master includes its wait for the holders of the key
        if span.unanswered:
            _doubt(bar, None if span.unplaced else certainty.waited_on(span))
            _doubt(bar, [span.process.name] if certainty.was_asleep(span) or certainty.was_heard(span) else None)
        elif len(bar.owners) == 1 and span.kind in (SpanKind.CALL, SpanKind.HANDLER, SpanKind.CALLEE):
            _doubt(bar, certainty.other_suspects(span, bar.own_us))

    def _owners(self, span: Span) -> tuple[str, ...]:
        """Whose time the span's own part is: a pod, or both ends of a link."""
        kind, here = span.kind, span.process.name
        if kind is SpanKind.URMA:
            return (here, span.peer) if span.failed else (here,)
        if kind is SpanKind.RPC or kind is SpanKind.BREAKDOWN or span.phase == phases.ENTRY_RPC:
            answered_link = not span.unanswered and span.phase != phases.META_PROCESS
            return (here, _callee(span)) if answered_link else (_callee(span),)
        # What only a summary reported carries its reporter's process, not its own.
        reported = (
            span.phase in _ON_CALLEE and not span.hop
            if kind is SpanKind.STEP
            else kind is SpanKind.HANDLER and span.fallback
        )
        return (self._callee if reported or span.guessed else here,)


def _doubt(bar: Bar, others: list[str] | None) -> None:
    """Unless `others` is None, the bar's time may be any of its owners', or theirs."""
    if others is not None:
        bar.uncertain, bar.owners = True, (*bar.owners, *others)


def _callee(span: Span) -> str:
    return span.callee or span.peer


def _label(span: Span) -> str:
    if span.access is not None:
        return span.access.operation.logged
    if span.kind is SpanKind.RPC:
        return f"{span.rpc or span.hop} call"
    if span.kind is SpanKind.BREAKDOWN:
        return f"{span.rpc or span.hop} RPC"
    if span.kind is SpanKind.HANDLER or span.kind is SpanKind.CALLEE:
        return f"{span.rpc} handler".lstrip()
    return "URMA write" if span.kind is SpanKind.URMA else span.phase
