import pytest

from kvwatch.logs.drift import MAX_KINDS
from kvwatch.logs.parser import Parser
from support.engine import texts_under
from support.lines import info, worker
from support.samples import FIELD_CASES


def drift_in(*lines):
    parser = Parser()
    parser.parse("".join(lines))
    return parser.changed


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("[SLOW LOG] Brand new step finished, key: k1", "Brand new step finished"),
        ("Fetch over, objectKey: k1, cost: 12.5ms", "Fetch over"),
        ("Fetch over after elapsed ms: 12", "Fetch over after elapsed"),
        ("Fetch over, tookUs=1200", "Fetch over"),
        ("Fetch over, time: 12 ms", "Fetch over"),
        ("[GRPC_RPC_FRAMEWORK_SLOW] e2e_us=1200", "GRPC_RPC_FRAMEWORK_SLOW"),
        ("Lookup failed: code: [RPC unavailable], msg: [late [x]], elapsed 9.6 ms", "Lookup failed"),
        ("[Get] Master query done, targets: 1, took five parsecs", "query_done"),
        ("[SLOW LOG] Processing pull object[k] offset[0], spent: 3.1ms", "object_served"),
    ],
)
def test_a_timing_that_no_row_reads_is_counted_by_its_kind(message, kind):
    assert drift_in(info(0, "kvw-a", message) * 2) == {kind: 2}


@pytest.mark.parametrize(
    "message",
    [
        "Begin to dump object locally",
        "Asking again, remainingTime:19ms",
        "Put object cost:5ms failed",
        "Evicted, objectKey: cost:5ms",
        "Get error. Detail: code: [RPC unavailable], msg: [RPC Retry detail: [ x * 3 ] with 3 times in 20 ms.]",
        "object(k) is sealed",
    ],
)
def test_time_limits_keys_and_quoted_statuses_are_no_timings(message):
    assert drift_in(info(0, "kvw-a", message)) == {}


def test_an_unknown_worker_operation_is_drift_and_a_known_one_is_not():
    assert drift_in(worker(0, 5, "TELEPORT"), worker(1, 5, "EXPIRE"), worker(2, 5, "REMOTE_GET")) == {
        "DS_POSIX_TELEPORT": 1
    }


def test_the_field_cases_have_no_drift():
    assert drift_in(*texts_under(FIELD_CASES)) == {}


def test_kinds_past_the_limit_are_counted_together():
    names = [f"{chr(97 + number % 26)}{chr(97 + number // 26)}word" for number in range(MAX_KINDS + 40)]

    counts = drift_in(*[info(0, "kvw-a", f"Step {name} over, cost: 1ms") for name in names])

    assert (len(counts), counts["other"]) == (MAX_KINDS + 1, 40)
