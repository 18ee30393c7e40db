from kvwatch.join.clocks import Clock
from kvwatch.join.closed_traces import ClosedTraces
from kvwatch.join.open_trace import Trace


def closed(number):
    """Complete. Every other one has an SDK record."""
    trace = Trace(f"trace-{number}", Clock(0), 0, 0.0)
    trace.worker_records, trace.answered, trace.sdk_records = 1, True, number % 2
    return trace


def recalled(recent, number):
    trace = Trace(f"trace-{number}", Clock(0), 0, 0.0)
    recent.recall(trace)
    return trace.late, trace.claimed


def test_complete_traces_are_remembered_for_two_generations_and_no_others_are():
    recent = ClosedTraces(generation_size=1000)

    for number in range(2500):
        recent.remember(closed(number))

    assert [recalled(recent, number) for number in range(1000, 2500)] == [(True, False), (True, True)] * 750
    assert {recalled(recent, number) for number in [*range(1000), *range(2500, 10_000)]} == {(False, False)}
