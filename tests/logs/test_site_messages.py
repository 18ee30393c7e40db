import pytest

from kvwatch.base.errors import UsageError
from kvwatch.logs import site_messages
from kvwatch.logs.parser import Parser
from support.engine import requests_in
from support.lines import ADDRESSES, info, worker

B = ADDRESSES["kvw-b"]
PULL = {"name": "my_pull", "text": "Remote fetch ok, {*}took {ms}ms{*}dst={peer}", "like": "pull_done"}
LINE = info(8900, "kvw-a", f"[SLOW LOG] Remote fetch ok, key: k, took 8.5ms, via UB, dst={B}")


@pytest.fixture(autouse=True)
def no_rows_are_left_installed():
    yield
    site_messages.install([])


def test_a_site_s_row_turns_drift_into_a_phase():
    (before,) = requests_in([LINE + worker(9000, 9000)])
    site_messages.install([PULL])
    (after,) = requests_in([LINE + worker(9000, 9000)])

    assert (before.phases, before.tags, before.culprit) == ({"entry_process": 9000}, {"unread_timing": 1}, None)
    assert (after.phases, after.tags) == ({"data_rpc": 8500, "entry_process": 500}, {})
    assert after.suspects == [B, "kvw-a"]


def test_a_row_can_silence_a_line_and_its_matches_are_counted():
    site_messages.install([{"name": "noise", "text": "Remote fetch ok, ", "ignore": True}])
    parser = Parser()

    parser.parse(LINE * 3)

    assert (parser.changed, parser.site_matches) == ({}, {"noise": 3})


@pytest.mark.parametrize("text", ["[Get] Re", "[Get] Remote done, count: 1, path: TCP"])
def test_a_row_that_ignores_a_known_message_is_refused_by_name(text):
    with pytest.raises(UsageError, match="noise would hide the known message"):
        site_messages.install([{"name": "noise", "text": text, "ignore": True}])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("[Get] Re{*}cost", info(8900, "kvw-a", f"[Get] Remote done, count: 1, path: TCP, cost: 8.000ms, dst={B}")),
        ("Send failed", info(8900, "kvw-a", "Send failed: fallback to TCP", level="W")),
    ],
)
def test_an_ignore_row_takes_no_line_that_kvwatch_reads(text, line):
    (before,) = requests_in([line + worker(9000, 9000)])
    site_messages.install([{"name": "noise", "text": text, "ignore": True}])
    (after,) = requests_in([line + worker(9000, 9000)])

    assert after.as_json() == before.as_json() and (after.tags or "data_rpc" in after.phases)


def test_a_framework_line_can_be_reworded():
    text = "[NEW_RPC] all={us} exec={handler} net={network}"
    site_messages.install([{"name": "new_rpc", "text": text, "like": "zmq_wire"}])

    (event,) = Parser().parse(info(0, "app", "[NEW_RPC] all=900 exec=100 net=700"))

    assert (event.took_us, event.handler_us, event.network_us, event.send_us) == (900, 100, 700, 0)


def test_a_text_that_would_backtrack_for_ever_as_a_regular_expression_ends():
    site_messages.install([{"name": "slow", "text": "Remote fetch " + "{*}a" * 200 + "b{ms}", "like": "pull_done"}])
    parser = Parser()

    parser.parse(info(0, "kvw-a", "Remote fetch " + "a" * 29_000))

    assert (parser.site_matches, parser.changed) == ({}, {"slow": 1})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "pull_done"}, "is taken"),
        ({"name": "My Pull"}, "needs a name"),
        ({"like": "pul_done"}, "no known message is called 'pul_done'"),
        ({"ignore": True}, "either like"),
        ({"pattern": ".*"}, "'pattern' is not one of"),
        ({"text": 5}, "text must be text"),
        ({"text": "{*}took {ms}ms"}, "at least 7 fixed characters"),
        ({"text": "[SLOW LOG] Remote fetch {ms}ms"}, "after the prefix"),
        ({"text": "Remote fetch ok"}, "has a duration"),
        ({"text": "Remote fetch {secs}"}, "{secs}"),
        ({"text": "Remote fetch {ms} {us}"}, "twice"),
        ({"text": "Remote fetch {*}{ms}"}, "followed by fixed text"),
        ({"like": "zmq_wire"}, "{handler}"),
    ],
)
def test_a_bad_row_is_refused_with_its_number_and_the_cause(change, cause):
    with pytest.raises(UsageError) as refusal:
        site_messages.install([PULL | {"name": "first"}, PULL | change])

    assert "number 2" in str(refusal.value) and cause in str(refusal.value)
    assert site_messages.installed() == []
