"""Any key that a batch call's lines name finds that call."""

import pytest

from support.lines import info, sdk, worker
from support.processes import json_lines, kvwatch

KEYS = [f"block-{number:04}" for number in range(3000)]
LISTED = f"Object_key:[{','.join(KEYS[:1024])},total:3000],timeout:0"
LINES = [
    info(
        100, "kvw-a", f"Query metadata from master: 10.0.0.2:1, objects: {', '.join(KEYS[:2000])}...(9), request id: 1"
    ),
    info(200, "kvw-a", f"[ObjectKey {KEYS[2500]}] Get from remote success, elapsed 0.1 ms."),
    info(300, "kvw-a", "[ObjectKey evicted] Object's shm has been free."),
    worker(900, 800, params=f"Object_key:{KEYS[0]},count:3000"),
]


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "worker.log").write_text("".join(LINES))
    (tmp_path / "sdk.log").write_text(sdk(1000, 1000, params=LISTED))
    return tmp_path


@pytest.mark.parametrize("key", [KEYS[1023], KEYS[1999], KEYS[2500], "block-25*"])
def test_a_key_is_found_in_any_line_of_the_call(logs, key):
    assert [each["trace_id"] for each in json_lines("traces", logs, "--key", key)] == ["t1"]
    assert json_lines("stats", logs / "worker.log", "--key", key)[0]["count"] == 1


@pytest.mark.parametrize("key", ["evicted", KEYS[2999]])
def test_where_no_line_names_the_key_the_answer_says_that_it_may_be_in_a_batch(logs, key):
    done = kvwatch("traces", logs, "--key", key, "--json")

    assert done.stdout == "" and "the logs name only some keys of 1 request" in done.stderr


def test_calls_that_share_an_id_do_not_share_their_keys(logs):
    (logs / "other.log").write_text(sdk(90_000, 1000, params="Object_key:[x,y,total:2000],timeout:0"))

    assert [each["key"] for each in json_lines("traces", logs, "--key", KEYS[1023])] == [KEYS[0]]
