"""`stats` and `freq`, against figures worked out from the access logs by other means."""

import csv
import math
import random
import statistics
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvwatch.query import groups
from kvwatch.query.freq import linear_edges, log_edges
from kvwatch.stats.distribution import EXACT
from support.offline import info, sdk_get, use_children, worker_get
from support.samples import RECORDINGS, access_records, log_files

RECORDING = RECORDINGS / "release-0.8.0"
PER_TEN_THOUSAND = {"p50_us": 5000, "p90_us": 9000, "p99_us": 9900, "p99_9_us": 9990, "p99_99_us": 9999}


@pytest.fixture(autouse=True)
def several_workers(monkeypatch):
    use_children(monkeypatch, 2)


def nearest_rank(values, per_ten_thousand):
    return next(
        value for rank, value in enumerate(sorted(values), 1) if rank * 10_000 >= per_ten_thousand * len(values)
    )


def test_figures_by_op_equal_those_of_the_access_logs(cli):
    records = access_records(RECORDING)

    rows = [row for row in cli.json("stats", RECORDING) if row["side"] == "sdk"]

    assert [row["op"] for row in rows] == sorted({record.op for record in records})
    for row in rows:
        values = [record.total_us for record in records if record.op == row["op"]]
        assert [row[name] for name in ("count", "min_us", "max_us", "total_us")] == [
            *(len(values), min(values), max(values), sum(values))
        ]
        assert row["mean_us"] == pytest.approx(statistics.mean(values), abs=0.06)
        assert row["stdev_us"] == pytest.approx(statistics.stdev(values), abs=0.06)
        assert all(row[name] == nearest_rank(values, share) for name, share in PER_TEN_THOUSAND.items())
        assert row["percentile_digits"] is None


def test_a_series_counts_each_interval(cli):
    expected = Counter(record.end[:18] + "0.000000" for record in access_records(RECORDING))

    rows = cli.json("stats", RECORDING, "--every", "10s", "--by", "side", "--side", "sdk")

    assert [(row["start"], row["count"]) for row in rows] == sorted(expected.items())
    assert rows[1]["requests_per_s"] == rows[1]["count"] / 10


def test_groups_by_source_are_the_files_of_the_access_records(cli):
    expected = {str(path): len(access_records(path.parent)) for path in log_files(RECORDING, "ds_client_access*")}

    rows = cli.json("stats", RECORDING, "--by", "source", "--side", "sdk")

    assert {row["source"]: row["count"] for row in rows} == expected


def test_the_phases_of_a_group_add_up_to_its_total(cli):
    (whole,) = cli.json("stats", RECORDING, "--op", "get")

    parts = cli.json("stats", RECORDING, "--op", "get", "--by", "phase")

    assert sum(row["total_us"] for row in parts) == whole["total_us"]
    assert {row["count"] for row in parts} == {whole["count"]}


@pytest.fixture
def one_slow_pull(log):
    pull = "[Get] Remote done, count: 1, path: TCP, cost: 8.000ms, src=10.0.0.1:1, dst=10.0.0.2:1"
    fast = [worker_get(number, f"t{number}") for number in range(1, 200)]
    return log(*fast, info(0, "slow", pull), worker_get(0.0001, "slow", 8500))


def test_a_phase_seen_only_when_slow_does_not_get_the_p99_of_the_slow(cli, one_slow_pull):
    (row,) = cli.json("stats", one_slow_pull, "--phase", "data_rpc")

    assert (row["count"], row["seen"], row["p99_us"], row["max_us"], row["mean_us"]) == (200, 1, 0, 8000, 40)


def test_a_distribution_sets_apart_the_requests_without_the_phase(cli, one_slow_pull):
    unseen, *bins = cli.json("freq", one_slow_pull, "--phase", "data")

    assert (unseen["from_us"], unseen["count"]) == (None, 199)
    assert [each["from_us"] <= 8000 < each["to_us"] for each in bins if each["count"]] == [True]


def test_a_phase_that_no_request_has_is_a_row_of_zeros(cli, one_slow_pull):
    assert [row["seen"] for row in cli.json("stats", one_slow_pull, "--phase", "meta")] == [0]
    assert "not seen" in cli.text("freq", one_slow_pull, "--phase", "meta")


@pytest.mark.parametrize(
    ("by", "counts"),
    [
        ("node", {"kvw": 200}),
        ("peer", {"10.0.0.2:1": 1, None: 199}),
        ("path", {"entry": 199, "entry+data": 1}),
        ("size", {1024: 200}),
        ("thread", {7: 200}),
        ("client", {None: 200}),
    ],
)
def test_requests_can_be_grouped_by(cli, one_slow_pull, by, counts):
    assert {row[by]: row["count"] for row in cli.json("stats", one_slow_pull, "--by", by)} == counts


def test_the_two_sides_are_never_summed(cli, log):
    rows = cli.json("stats", log(sdk_get(1, "a"), worker_get(2, "b")), "--by", "outcome")

    assert [(row["side"], row["count"]) for row in rows] == [("sdk", 1), ("worker", 1)]


def test_throughput_is_not_diluted_by_a_pod_in_another_time_zone(cli, log):
    calls = [
        worker_get(number - 0.0002, f"t{number}")
        + sdk_get(number + 28_800 * (number % 2), f"t{number}", pod=f"app{number % 2}")
        for number in range(1, 12)
    ]

    (row,) = cli.json("stats", log(*calls))

    assert row["requests_per_s"] == pytest.approx(11 / 10, rel=0.01)
    assert row["bytes_per_s"] == pytest.approx(64 * 11 / 10, rel=0.01)


@pytest.mark.parametrize(
    ("options", "order"),
    [("", "abc"), ("--sort max", "bca"), ("--sort p99_us --reverse", "acb"), ("--sort count -n 1", "c")],
)
def test_rows_sort_by_any_column(cli, log, options, order):
    calls = [sdk_get(at, f"t{at}", us, pod=pod) for at, (pod, us) in enumerate(zip("abcc", (1, 9, 5, 5), strict=True))]

    rows = cli.json("stats", log(*calls), "--by", "client", *options.split())

    assert "".join(row["client"] for row in rows) == order


def test_a_percentile_of_too_few_requests_is_marked(cli, one_slow_pull):
    _, row, note = cli.text("stats", one_slow_pull).splitlines()

    assert [cell.startswith("*") for cell in row.split()[7:12]] == [False, False, False, True, True]
    assert "Too few requests" in note


def test_csv_and_json_hold_the_same_figures(cli, one_slow_pull):
    for command in ("stats", "freq"):
        rows = list(csv.DictReader(cli.text(command, one_slow_pull, "--csv").splitlines()))
        objects = cli.json(command, one_slow_pull)

        assert [list(row) for row in rows] == [list(each) for each in objects]
        assert [int(row["count"]) for row in rows] == [each["count"] for each in objects]


def test_past_the_memory_bound_percentiles_lose_digits_and_say_so(cli, log, monkeypatch):
    monkeypatch.setattr(groups, "MAX_CELLS", 1000)
    values = random.Random(1).sample(range(100_000, 900_000), 3000)
    path = log(*(sdk_get(at, f"t{at}", value) for at, value in enumerate(values)))

    (row,) = cli.json("stats", path)

    assert row["percentile_digits"] == 3
    assert row["p99_us"] == nearest_rank(values, 9900) // 1000 * 1000
    assert (row["min_us"], row["max_us"], row["total_us"]) == (min(values), max(values), sum(values))
    for each in cli.json("freq", path):
        assert each["count"] == sum(each["from_us"] <= value < each["to_us"] for value in values)


def test_too_many_groups_are_refused_with_advice(cli, monkeypatch):
    monkeypatch.setattr(groups, "MAX_GROUPS", 10)

    assert "use fewer --by" in cli.refusal("stats", RECORDING, "--by", "key", status=1)


@pytest.mark.parametrize("options", ["", "--linear --bins 7", "--bin-width 500us"])
def test_every_group_has_the_same_bins_and_they_hold_its_requests(cli, options):
    records = access_records(RECORDING)

    rows = cli.json("freq", RECORDING, "--side", "sdk", *options.split())

    edges = {op: [(row["from_us"], row["to_us"]) for row in rows if row["op"] == op] for op in ("get", "set")}
    assert edges["get"] == edges["set"]
    assert sum(row["count"] for row in rows) == len(records)
    for row in rows:
        inside = [each for each in records if each.op == row["op"] and row["from_us"] <= each.total_us < row["to_us"]]
        assert row["count"] == len(inside)


@settings(max_examples=300, derandomize=True, database=None)
@given(st.lists(st.integers(0, 10**12), min_size=2, max_size=2), st.integers(1, 200), st.sampled_from([EXACT, 3, 2]))
def test_bins_cover_every_value_and_are_no_more_than_asked(ends, bins, digits):
    least, most = sorted(ends)

    for edges in (log_edges(least, most, bins, digits), linear_edges(least, most, bins, None, digits)):
        assert edges[0] <= least <= most < edges[-1]
        assert all(one < other for one, other in pairwise(edges))
        assert len(edges) - 1 <= bins


def test_log_bins_grow_by_a_like_factor():
    ratios = [other / one for one, other in pairwise(log_edges(100, 999_999, 4, EXACT))]

    assert all(math.isclose(ratio, 10) for ratio in ratios)


@pytest.mark.parametrize("stray", ["1970-01-01", "2099-01-01"])
def test_one_stray_date_does_not_dilute_a_rate(cli, log, stray):
    path = log(*(sdk_get(at, f"t{at}") for at in range(1, 101)), sdk_get(50, "stray").replace("2026-05-10", stray))

    assert cli.json("stats", path)[0]["requests_per_s"] == pytest.approx(1, rel=0.03)


def test_each_path_can_be_a_group_with_a_rate_over_its_own_span(cli, log, tmp_path):
    (tmp_path / "run-2").mkdir()
    first = log(*(sdk_get(at / 10, f"a{at}") for at in range(101)))
    log(*(sdk_get(3600 + at, f"b{at}") for at in range(101)), name="run-2/log")

    rows = cli.json("stats", first, tmp_path / "run-2", "--by", "input")

    assert [(row["input"], round(row["requests_per_s"])) for row in rows] == [
        (str(first), 10),
        (str(tmp_path / "run-2"), 1),
    ]


def test_a_failed_get_has_no_size_and_no_throughput(cli, log):
    path = log(sdk_get(1, "ok", 2000, size=4096), sdk_get(2, "failed", status=1002, size=0))

    assert [row["size"] for row in cli.json("stats", path, "--by", "size")] == [4096, None]
    assert [each["bytes_per_s"] for each in cli.json("traces", path)] == [2_048_000, None]
    assert cli.json("traces", path, "--max-size", "1KiB") == []


@pytest.mark.parametrize(
    ("by", "call", "value"),
    [
        ("key_prefix", {"key": "model-b/blk_12"}, "model-b/blk_"),
        ("key_prefix", {"key": "user_42_profile"}, "user_"),
        ("key_prefix", {"key": "key123"}, "key"),
        ("key_prefix", {"key": "9f8e7d"}, None),
        ("trace_prefix", {"trace_id": "a;b;0123456789ab"}, "a;b"),
        ("trace_prefix", {"trace_id": "9066fa25-129d-44f5-85d7-33845f4b91f2"}, None),
        ("keys", {"key": "[a,b,c]"}, 3),
        ("transport", {"params": ",transportType:UB"}, "UB"),
        ("transport", {"key": "transportType:UB"}, None),
        ("param", {}, "timeout=0"),
    ],
)
def test_what_a_dimension_makes_of_a_call(cli, log, by, call, value):
    path = log(sdk_get(1, **{"trace_id": "t", **call}))

    assert [row[by] for row in cli.json("stats", path, "--by", by)] == [value]
