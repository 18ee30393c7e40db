"""On large logs, a narrow query examines only the lines that it needs. Here small logs pass for large ones, and each
answer is held against that of a full read."""

import random

import pytest

from kvwatch.offline import narrowing, second_pass
from kvwatch.offline.analyse import open_logs
from kvwatch.offline.scope import Scope
from support.offline import info, sdk_get, use_children, worker_get
from support.samples import FIELD_CASES, RECORDINGS, access_records, unpack

STALL = RECORDINGS / "stall"
PAUSE = ["--since", "05:58:14", "--until", "05:58:16"]
PULL = "[Get] Remote done, count: 1, path: TCP, cost: 8.000ms, src=10.0.0.1:1, dst=10.0.0.2:1"


@pytest.fixture
def both_ways(cli, monkeypatch):
    """Gives the output of a full read, that of a narrow one, and the share of the records that the latter examined."""
    examined = []
    complete = second_pass.SecondPassNotes.complete

    def note(notes, survey):
        examined.append(notes.counts["recognised"])
        complete(notes, survey)

    def ask(*arguments):
        monkeypatch.setattr(narrowing, "WORTH_NARROWING_BYTES", 1 << 60)
        full = cli.text(*arguments)
        monkeypatch.setattr(narrowing, "WORTH_NARROWING_BYTES", 0)
        return full, cli.text(*arguments), sum(examined[1:]) / examined[0]

    monkeypatch.setattr(second_pass.SecondPassNotes, "complete", note)
    return ask


@pytest.fixture
def no_sample(monkeypatch):
    """So that a trace is examined only if the query needs it."""
    monkeypatch.setattr(narrowing.Narrower, "_sample", lambda *arguments: narrowing.keys_from([]))
    monkeypatch.setattr(narrowing.Narrower, "_spread_sample", lambda *arguments: narrowing.keys_from([]))
    monkeypatch.setattr("kvwatch.offline.analyse.are_clocks_known", lambda survey: True)


@pytest.mark.parametrize(
    "question",
    [
        ["stats", "--by", "op,outcome,client", "--json"],
        ["stats", "--by", "source", "--json"],
        ["freq", "--op", "get", *PAUSE],
        ["stats", "--by", "node,phase", "--json", *PAUSE],
        ["traces", "--json", *PAUSE],
        ["top", "--raw", "--since", "+50s", "--until", "+52s"],
        ["traces", "--json", "--trace", "7a"],
    ],
    ids=" ".join,
)
def test_a_narrow_query_gives_the_same_answer_from_fewer_lines(both_ways, monkeypatch, question):
    use_children(monkeypatch, 2)

    full, narrow, examined_share = both_ways(*question, STALL)

    assert narrow == full and len(full) > 500
    assert examined_share < 0.7


@pytest.mark.parametrize("characters", [36, 8], ids=["a whole id", "the start of an id"])
def test_show_finds_the_same_lines_neighbours_and_clocks(both_ways, tmp_path, characters):
    logs = unpack("stall", tmp_path, shift={"node-0/sdk/*": 8 * 3600, "node-1/worker/*": 25})
    slowest = max(access_records(logs), key=lambda record: (record.status == 0, record.pod, record.total_us))

    full, narrow, examined_share = both_ways("show", slowest.trace_id[:characters], logs, "--json")

    assert narrow == full and '"in_flight":[' in full
    assert examined_share < 0.7  # the sample is half of so small a recording


@pytest.mark.parametrize("recording", sorted(path.name for path in RECORDINGS.iterdir()))
def test_show_answers_as_a_full_read_does(both_ways, tmp_path, recording):
    logs = unpack(recording, tmp_path)
    records = sorted(access_records(logs), key=lambda record: record.total_us)

    for record in (records[-1], random.Random(recording).choice(records)):
        full, narrow, _ = both_ways("show", record.trace_id, logs, "--json")

        assert narrow == full and record.trace_id in full


def test_show_warns_of_its_own_changed_lines_and_counts_no_others(cli, monkeypatch, log):
    changed = [info(at_s, f"t{at_s}", "Remote fetch ok, cost: 8.000ms") for at_s in (1, 9)]
    path = log(*changed, info(0, "named", PULL), *(worker_get(at_s + 0.0001, f"t{at_s}") for at_s in (1, 5, 9)))
    monkeypatch.setattr(narrowing, "WORTH_NARROWING_BYTES", 0)

    cli.text("show", "t9", path)
    assert "Remote fetch ok ×1." in cli.stderr
    cli.text("show", "t5", path)
    assert cli.stderr == ""


def test_a_log_may_be_deleted_between_the_passes(log):
    path = log(worker_get(1, "t", 700))
    with open_logs([str(path)], scope=Scope.ONE_TRACE) as logs:
        path.unlink()

        assert [event.took_us for event in logs.trace("t")] == [700]


@pytest.mark.parametrize("rewritten", ["", worker_get(2, "u") * 2], ids=["emptied", "written again"])
def test_a_log_may_be_truncated_between_the_passes(log, rewritten):
    path = log(worker_get(1, "t"))
    with open_logs([str(path)], scope=Scope.ONE_TRACE) as logs:
        path.write_text(rewritten)

        assert [event.took_us for event in logs.trace("t")] == [500]


@pytest.mark.parametrize("logs", [FIELD_CASES, STALL / "node-2" / "worker"], ids=["field cases", "worker alone"])
def test_outcomes_and_totals_need_no_line_that_is_left_out(both_ways, no_sample, logs):
    full, narrow, examined_share = both_ways("stats", logs, "--by", "trace_prefix,op,outcome,status,size", "--csv")

    without_rates = [[row.split(",")[:19] for row in each.splitlines()] for each in (narrow, full)]
    assert without_rates[0] == without_rates[1] and "total_us" in without_rates[0][0]
    assert examined_share < 0.9


@pytest.mark.parametrize(
    "deciding, record",
    [
        ("ReturnFromGetRequest timeout when get object: k", worker_get(1, "t")),
        ("[PLOG] [ObjectKey k] ReturnFromGetRequest timeout when get object: k", worker_get(1, "t")),
        ("[URMA_WAIT_TIMEOUT] timedout waiting for request: 7", sdk_get(1, "t", status=3)),
        ("Send failed: TCP fallback payload rejected", sdk_get(1, "t", status=3)),
        ("Send failed: Thread ID 1\nFile : a.cpp, TCP fallback payload rejected", sdk_get(1, "t", status=3)),
    ],
)
def test_an_info_line_that_makes_a_request_an_error_is_found(cli, both_ways, no_sample, log, deciding, record):
    level = " | W | " if "fallback" in deciding else " | I | "
    path = log(info(0.9999, "t", deciding).replace(" | I | ", level), record)

    both_ways("stats", path)

    assert [row["errors"] for row in cli.json("stats", path)] == [1]


def test_a_record_without_an_id_is_found_by_its_time(cli, both_ways, no_sample, log):
    path = log(sdk_get(1, ""), sdk_get(7, "", 2000), sdk_get(7, "", 2000), sdk_get(8, "x", 4000))

    both_ways("stats", path)

    assert [each["total_us"] for each in cli.json("traces", path, "--since", "02:00:05")] == [2000, 4000]


@pytest.mark.parametrize("since, until", [("05.5", "09"), ("01", "05.500001")], ids=["at its start", "at its end"])
def test_a_block_is_read_if_its_one_second_touches_the_range(cli, both_ways, no_sample, log, since, until):
    path = log(sdk_get(5.5, "t", 2000))

    both_ways("stats", path)

    found = cli.json("traces", path, "--since", f"02:00:{since}", "--until", f"02:00:{until}")
    assert [each["total_us"] for each in found] == [2000]


def test_show_finds_its_neighbours_in_a_block_of_several_pods(both_ways, no_sample, log):
    path = log(sdk_get(1.001, "shown", 9500), worker_get(1, "shown", 8500), worker_get(1, "neighbour", 4000),
               info(0, "named", PULL))  # fmt: skip

    full, narrow, _ = both_ways("show", "shown", path, "--json")

    assert narrow == full and '"neighbour"' in narrow


def test_all_lines_are_examined_if_a_worker_has_not_printed_its_address(both_ways, no_sample, log):
    """Only the first trace shows that `far` has the address which the last one called."""
    served = "[GetObjectRemote] finish, objectKey: k, payload size: 1, cost: 7.000ms"
    path = log(
        info(1, "early", served, pod="far"), info(1, "early", PULL), worker_get(1.0001, "early", 8500),
        info(9, "late", PULL), worker_get(9.0001, "late", 8500),
    )  # fmt: skip

    full, narrow, _ = both_ways("traces", path, "--since", "02:00:05", "--json")

    assert narrow == full and '"suspects":["far","kvw"]' in narrow


def test_all_lines_are_examined_if_the_sample_misses_a_clock(cli, both_ways, monkeypatch, log):
    monkeypatch.setattr(narrowing.Narrower, "_sample", lambda *arguments: narrowing.keys_from([]))
    path = log(sdk_get(3601, "early"), worker_get(1, "early"), info(9, "late", PULL), worker_get(9.0001, "late", 8500))

    both_ways("traces", path, "--since", "02:00:05", "--until", "02:00:10")

    assert "clocks differ" in cli.stderr


def test_changed_lines_are_counted_outside_the_range_too(cli, both_ways, no_sample, log):
    changed = [info(at_s, f"t{at_s}", "Remote fetch ok, cost: 8.000ms") for at_s in (1, 9)]
    path = log(*changed, info(0, "named", PULL), worker_get(1.0001, "t1"), worker_get(9.0001, "t9"))

    both_ways("traces", path, "--since", "02:00:05")

    assert "Remote fetch ok ×2." in cli.stderr


@pytest.mark.parametrize(
    "rare",
    [
        info(1, "rare", "Remote fetch ok, cost: 8.000ms"),
        info(1, "", "[SLOW LOG] Something new"),
        info(1, "rare", PULL.replace("cost: 8.000ms", "took: 8 ms")),
        info(1, "rare", "New step: code: [Runtime error], msg: [Thread ID 1\nFile : a.cpp], cost: 8.000ms"),
        worker_get(1, "rare").replace("POSIX_GET", "POSIX_NOVEL"),
        worker_get(1, "rare").replace("| 500 |", "| 5x0 |"),
    ],
    ids=["unknown", "no id", "changed", "second line", "operation", "malformed"],
)
@pytest.mark.parametrize("question", ["stats", "top --since 02:00:05", "traces --trace t9"])
def test_a_narrow_query_warns_as_a_full_read_does(cli, no_sample, monkeypatch, log, rare, question):
    path = log(rare, info(0, "named", PULL), worker_get(9.0001, "t9"))
    cli.text("top", path)
    full = cli.stderr
    monkeypatch.setattr(narrowing, "WORTH_NARROWING_BYTES", 0)

    cli.text(*question.split(), path)

    assert cli.stderr == full and "warning: " in full
