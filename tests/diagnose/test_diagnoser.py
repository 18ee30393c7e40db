import structlog

from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.logs.event import Message
from kvwatch.logs.message_type import MessageType, Role
from kvwatch.logs.parser import Parser
from support.lines import sdk, worker


def test_a_bug_costs_a_trace_its_phases_but_not_its_count_and_is_logged_once_with_its_place():
    events = Parser().parse(worker(8000, 7000) + sdk(9000, 9000))
    events.append(Message(MessageType("odd", Role.ACCESS), events[0].at_us, events[0].process, 1))
    diagnoser = Diagnoser(SlowLimits(), Directory())

    with structlog.testing.capture_logs() as logged:
        diagnoser.diagnose(events)
        (request,) = diagnoser.diagnose(events).requests

    assert (request.side, request.phases, request.tags) == ("sdk", {"unobserved": 9000}, {"truncated": 1})
    assert diagnoser.internal_errors == 2
    assert [(each["event"], "process_spans.py" in each["where"][-1]) for each in logged] == [("internal_error", True)]
