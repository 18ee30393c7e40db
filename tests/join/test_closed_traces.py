from kvwatch.join.clocks import WriterClock
from kvwatch.join.closed_traces import ClosedTraces
from kvwatch.join.open_trace import OpenTrace


def closed(number):
    """Complete. Every other one has an SDK record."""
    trace = OpenTrace(f"trace-{number}", WriterClock(0), 0, 0.0)
    trace.worker_records, trace.answered, trace.sdk_records = 1, True, number % 2
    return trace


def recalled(closed_traces, number):
    trace = OpenTrace(f"trace-{number}", WriterClock(0), 0, 0.0)
    closed_traces.recall(trace)
    return trace.late, trace.claimed


def test_complete_traces_are_remembered_for_two_generations_and_no_others_are():
    closed_traces = ClosedTraces(generation_size=1000)

    for number in range(2500):
        closed_traces.remember(closed(number))

    assert [recalled(closed_traces, number) for number in range(1000, 2500)] == [(True, False), (True, True)] * 750
    assert {recalled(closed_traces, number) for number in [*range(1000), *range(2500, 10_000)]} == {(False, False)}
