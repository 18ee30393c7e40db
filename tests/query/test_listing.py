import csv
import os
import pty
import subprocess

import pytest

from kvwatch.offline import sorting
from support.offline import analysed, info, sdk_get, use_children, worker_get
from support.processes import KVWATCH
from support.samples import FIELD_CASES, RECORDINGS, access_records

RECORDING = RECORDINGS / "release-0.8.0"
HOSTILE = "\x1b]0;title\x07\x9b2J\u202e"


@pytest.fixture
def three(log):
    pull = "[Get] Remote done, count: 1, path: TCP, cost: 8.000ms, src=10.0.0.1:1, dst=10.0.0.2:1"
    return log(
        sdk_get(1, "job;a", 900, key="[k1,k2]", size=4096),
        sdk_get(2, "job;b", 20_000, pod="app-2", status=1002, key="other", size=0, thread=8),
        info(2.9998, "c", pull),
        info(2.9998, "c", "Start to create stub"),
        worker_get(2.9999, "c", 8500),
        sdk_get(3, "c", 9000, key="blk_1", size=2 << 20),
    )


@pytest.mark.parametrize(
    ("options", "selected"),
    [
        ("", "abc"),
        ("--since 02:00:02", "bc"),
        ("--until 02:00:02", "a"),
        ("--at 02:00:01.99", "b"),
        ("--utc --log-timezone +08:00 --since 2026-05-09T18:00:03", "c"),
        ("--op DS_KV_CLIENT_GET", "abc"),
        ("--op set,g*", "abc"),
        ("--op set", ""),
        ("--side worker", ""),
        ("--outcome error", "b"),
        ("--status 1002", "b"),
        ("--status K_RPC_UNAVAILABLE --status ok", "abc"),
        ("--node kvw", "c"),
        ("--client app-2", "b"),
        ("--pid 5 --thread 7", "ac"),
        ("--pid 6", ""),
        ("--key k2", "a"),
        ("--key blk_*", "c"),
        ("--trace job;", "ab"),
        ("--tag new_connection", "c"),
        ("--suspect kvw", "c"),
        ("--culprit kvw", ""),
        ("--peer 10.0.0.2:1", "c"),
        ("--dominant unobserved", "ab"),
        ("--dominant data", "c"),
        ("--min-duration 9ms", "bc"),
        ("--max-duration 9ms", "ac"),
        ("--min-size 4KiB --max-size 1MB", "a"),
        ("--trace job --min-duration 1ms", "b"),
        ("--limit 2", "ab"),
    ],
)
def test_filters_select_requests(cli, three, options, selected):
    assert "".join(each["trace_id"][-1] for each in cli.json("traces", three, *options.split())) == selected


def test_every_command_takes_the_same_filters(cli, three):
    options = three, "--min-duration", "5ms", "--outcome", "ok"

    assert [each["trace_id"] for each in cli.json("top", *options)] == ["c"]
    assert [each["total_us"] for each in cli.json("stats", *options)] == [9000]
    assert sum(each["count"] for each in cli.json("freq", *options)) == 1


def test_the_culprit_filter_finds_what_a_stalled_pool_caused(cli):
    root = FIELD_CASES / "worker-pool-stall"

    blamed = cli.json("traces", root, "--culprit", "kvw-a")

    assert blamed
    assert blamed == [each for each in cli.json("traces", root) if each["culprit"] == "kvw-a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--outcome failed", "choose from ok, miss, error"),
        ("--dominant meta_que", "did you mean meta_queue?"),
        ("--status RPC_UNAVAILBLE", "did you mean rpc_unavailable?"),
        ("--pid one", "--pid: 'one' is not a number"),
        ("--min-duration 5", "is not a duration"),
        ("--min-size 2MB --max-size 1MB", "is above --max-size"),
        ("--json --csv", "only one of --json and --csv"),
        ("--log-timezone Mars/Olympus", "is not a zone"),
        ("--max-memory 1MB", "the least is 128MiB"),
        ("--follow --since 10m", "takes no --since"),
    ],
)
def test_a_wrong_option_is_one_line_that_names_it(cli, three, options, message):
    said = cli.refusal("traces", three, *options.split())

    assert message in said
    assert said.count("\n") == 1


def test_an_empty_result_says_what_time_the_logs_cover(cli, three):
    assert cli.text("traces", three, "--since", "2030-01-01") == ""
    assert "no requests match; the records run from 2026-05-10T02:00:01 to 2026-05-10T02:00:03" in cli.stderr


def test_traces_come_in_order_even_when_workers_had_to_spill_them(cli, monkeypatch):
    use_children(monkeypatch)
    monkeypatch.setattr(sorting, "MAX_HELD_BYTES", 20_000)

    listed = cli.json("traces", RECORDING, "--side", "sdk")

    assert [(each["end"], each["trace_id"]) for each in listed] == sorted(
        (record.end, record.trace_id) for record in access_records(RECORDING)
    )


def test_top_gives_the_slowest_of_the_access_logs(cli):
    slowest_us = sorted((record.total_us for record in access_records(RECORDING)), reverse=True)

    assert [each["total_us"] for each in cli.json("top", RECORDING, "-n", 25, "--side", "sdk")] == slowest_us[:25]


def test_top_can_rank_by_a_phase(cli, three):
    heading, row = cli.text("top", three, "--phase", "data").splitlines()

    assert heading.split()[:2] == ["DATA", "MS"]
    assert row.split()[1:4] == ["8.000", "2026-05-10T02:00:03.000000", "c"]


def test_utc_adds_a_field_and_leaves_the_end_verbatim(cli, three):
    first = cli.json("traces", three, "--utc", "--log-timezone", "Asia/Shanghai")[0]

    assert (first["end"], first["end_utc"]) == ("2026-05-10T02:00:01.000000", "2026-05-09T18:00:01.000000Z")


def test_csv_has_a_column_for_each_phase(cli, three):
    rows = list(csv.DictReader(cli.text("traces", three, "--csv").splitlines()))

    assert [(row["trace_id"], row["data_rpc_us"]) for row in rows] == [("job;a", ""), ("job;b", ""), ("c", "8000")]
    assert rows[2]["tags"] == "new_connection=1"


@pytest.mark.parametrize("case", ["get-rpc-timeout-retry", "latency-summary"])
def test_raw_lines_give_the_same_requests_when_read_again(cli, log, case):
    exported = log(cli.text("traces", FIELD_CASES / case, "--raw"))

    assert analysed(exported)[0] == analysed(FIELD_CASES / case)[0]


@pytest.mark.parametrize("form", [[], ["--json"], ["--csv"]], ids=["table", "json", "csv"])
@pytest.mark.parametrize("command", ["traces", "top", "stats --by key,client", "freq --by client", "show t", "check"])
def test_control_characters_from_logs_are_never_printed(cli, log, command, form):
    path = log(sdk_get(1, "t" + HOSTILE, pod=HOSTILE, key=HOSTILE), name=HOSTILE)

    printed = cli.text(*command.split(), path, *form)

    assert "title" in printed
    assert printed.replace("\n", "").isprintable()


@pytest.mark.parametrize("command", ["traces", "top", "stats --by key,client", "freq --by key", "show t1", "check"])
def test_no_separator_makes_a_formula_of_text_from_logs(cli, log, command):
    texts = ["k;=2+2", "k; +2", 'k;"=2', "k\t=2", "k;;@A1", "k;-2", "k,=2", "k;＝2", "k\r=2"]
    path = log(*(sdk_get(1, f"t{at}", key=text, pod="p;=1") for at, text in enumerate(texts)))

    printed = cli.text(*command.split(), path, "--csv")

    for separator in ",;\t":
        cells = [cell for row in csv.reader(printed.splitlines(), delimiter=separator) for cell in row]
        assert [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@＝"))] == []
    assert ";'" in printed


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)"])
def test_formulas_from_logs_reach_a_spreadsheet_as_text(cli, log, formula):
    (row,) = csv.DictReader(cli.text("traces", log(sdk_get(1, formula, key=formula)), "--csv").splitlines())

    assert row["trace_id"] == row["key"] == "'" + formula


def test_raw_lines_are_escaped_on_a_terminal_only(cli, log):
    record = sdk_get(1, "t", key=HOSTILE)
    terminal, device = pty.openpty()

    subprocess.run([*KVWATCH, "traces", log(record), "--raw"], stdout=device, check=True, timeout=60)

    assert b"\\x1b]0;title" in os.read(terminal, 4096)
    assert cli.text("traces", log(record), "--raw") == record
    os.close(terminal)
    os.close(device)


def test_a_closed_pipe_ends_the_command_quietly():
    with subprocess.Popen([*KVWATCH, "traces", RECORDING], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()

        assert (process.stderr.read(), process.wait(60)) == (b"", 0)
