"""Every row of the message table reads its example line, and gives the span that was worked out for it."""

import pytest

from kvwatch.diagnose.handlers import sort_roles
from kvwatch.diagnose.phases import PHASE_BY_NAME
from kvwatch.diagnose.process_spans import ProcessSpans, TraceFacts
from kvwatch.diagnose.tags import TAGS
from kvwatch.logs.background_messages import BACKGROUND_LEADS
from kvwatch.logs.event import Message, Process
from kvwatch.logs.message_type import LEAD_CHARS, MessageType, Role
from kvwatch.logs.messages import MESSAGES, PHRASES
from kvwatch.logs.parser import Parser
from support.lines import info
from support.message_examples import EXAMPLES, A, B

ROWS = MESSAGES + PHRASES
LETTERS = {A: "A", B: "B", "": ""}


def span_words(span):
    words = [span.kind.value, span.phase, span.rpc, span.took_us, LETTERS[span.peer]]
    if rpc := span.breakdown:
        in_order = rpc.send_us, rpc.network_us, rpc.queue_in_us, rpc.handler_us, rpc.queue_out_us, rpc.receive_us
        words.append("/".join(map(str, in_order)))
    words += [flag for flag in ("unanswered", "failed") if getattr(span, flag)]
    words += [f"({span_words(inner)})" for inner in span.children + span.unplaced]
    return " ".join(str(word) for word in words if word)


def answer_to(events):
    trace = TraceFacts()
    if events[-1].type.role is Role.OTHER:  # it adds nothing to a trace
        return ""
    process = ProcessSpans(events, trace)
    if process.has_handlers:
        sort_roles(process, trace)
    facts = [span_words(span) for span in trace.handlers + process.orphans]
    facts += [f"queue={queue.took_us}" for queue in events if queue.type.role is Role.QUEUE and process.has_queues]
    facts += [
        f"{name}={LETTERS[at]}" for name, at in (("own", process.address), ("entry", process.entry_address)) if at
    ]
    facts += ["served a query"] * process.master_visits + ["served a pull"] * process.pull_visits
    return "; ".join(facts + [f"#{event.type.tag}" for event in trace.tagged])


def test_every_row_has_exactly_one_example():
    assert sorted(example.name for example in EXAMPLES) == sorted(row.name for row in ROWS)
    assert len({row.name for row in ROWS}) == len(ROWS)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_a_row_reads_its_example(example):
    parser = Parser()
    before = info(95_000, "kvw-a", example.after) if example.after else ""

    events = parser.parse(before + info(100_000, "kvw-a", example.line, level="W"))

    assert (events[-1].type.name, parser.changed) == (example.name, {})
    assert answer_to(events) == example.answer


def test_rows_name_only_phases_and_tags_that_exist_and_can_be_found_by_their_lead():
    assert {row.phase for row in ROWS} - {""} <= PHASE_BY_NAME.keys()
    assert {row.tag for row in ROWS} - {""} <= set(TAGS)
    assert min(map(len, [row.lead_text for row in MESSAGES] + list(BACKGROUND_LEADS))) >= LEAD_CHARS


def test_a_step_must_name_its_phase():
    with pytest.raises(ValueError, match="name a phase"):
        MessageType("nameless", Role.STEP, "Spill read ", r"(?P<us>\d+)")


def test_a_role_that_makes_no_span_is_an_error_and_not_client_time():
    event = Message(MessageType("odd", Role.ACCESS), 0, Process("pod", 1), 1)

    with pytest.raises(ValueError, match="odd"):
        ProcessSpans([event], TraceFacts())


def test_a_group_without_a_name_does_not_shift_the_named_ones():
    row = MessageType("shifted", Role.NOTE, "Some words ", r"(a|b) (?P<us>\d+) (x)(?P<peer>\S+)")

    found = row.rest.regex.match("a 12 x10.0.0.1:1")

    assert (found[row.us_group], found[row.peer_group]) == ("12", "10.0.0.1:1")
