"""`compare`, on made-up traffic whose truth is known, and on a calm recording."""

import csv
import math
import random

import pytest

from kvwatch.diagnose.request import Request
from kvwatch.stats.comparison import compare_runs, verdict_of
from kvwatch.stats.runs import Run
from support.offline import info, sdk_get, use_children, worker_get
from support.samples import RECORDINGS


def traffic(seed, seconds=120, rate=25, pull_factor=1.0):
    """Pairs of an end in seconds and phases. The load drifts, so neighbours are alike, and there are short stalls."""
    draw, drift = random.Random(seed), 0
    for second in range(seconds):
        drift = 0.6 * drift + draw.gauss(0, 0.03)
        stall_at = draw.random() if draw.random() < 0.04 else 9
        for at in sorted(draw.random() for _ in range(rate)):
            usual = {"entry_process": 300, "meta_rpc": 200, "data_rpc": 500 * pull_factor}
            phases = {name: round(us * math.exp(drift + draw.gauss(0, 0.3))) for name, us in usual.items()}
            phases["entry_process"] += 20_000 * (0 < at - stall_at < 0.2)
            yield second + at, phases


def run_of(calls):
    run = Run()
    for at_s, phases in calls:
        request = Request("", "sdk", "get", 0, round(at_s * 1e6), sum(phases.values()))
        request.phases = phases
        run.observe(request)
    return run


def test_the_two_halves_of_the_same_traffic_are_the_same_in_19_of_20_splits():
    alarms = 0
    for seed in range(20):
        calls = list(traffic(seed))
        (get,) = compare_runs(run_of(calls[: len(calls) // 2]), run_of(calls[len(calls) // 2 :]))
        alarms += any(verdict_of(figures) != "same" for figures in (get.figures, *get.phases.values()))

    assert alarms <= 1


@pytest.mark.parametrize("seed", range(3))
def test_a_slowdown_of_a_tenth_is_found_with_its_phase_in_both_directions(seed):
    calm, slowed = run_of(traffic(seed)), run_of(traffic(seed + 100, pull_factor=1.2))

    for before, after, change in ((calm, slowed, "worse"), (slowed, calm, "better")):
        (get,) = compare_runs(before, after)
        assert get.verdict == change
        assert [phase for phase, figures in get.phases.items() if verdict_of(figures) != "same"] == ["data_rpc"]
        assert next(iter(get.phases)) == "data_rpc"


def test_a_change_in_the_tail_alone_is_found():
    slowed = [
        (at_s, phases | {"data_queue": 9000 * (number % 25 == 0)})
        for number, (at_s, phases) in enumerate(traffic(2, 40))
    ]

    (get,) = compare_runs(run_of(traffic(1, 40)), run_of(slowed))

    assert (get.figures["p50"].verdict, get.verdict, next(iter(get.phases))) == ("same", "worse", "data_queue")


def test_the_phases_add_up_to_the_change_of_the_whole():
    (get,) = compare_runs(run_of(traffic(1, 30)), run_of(traffic(2, 30, pull_factor=2)))

    for measure in ("mean", "typical"):
        parts = sum(figures[measure].difference for figures in get.phases.values())
        assert parts == pytest.approx(get.figures[measure].difference)


def test_the_order_of_requests_and_of_merging_does_not_matter():
    calls = list(traffic(1, 40))
    merged = run_of(calls[:50])
    merged.merge(run_of(calls[:49:-1]))
    other = run_of(traffic(2, 40))

    assert compare_runs(merged, other)[0].figures == compare_runs(run_of(calls), other)[0].figures


def test_the_two_halves_of_a_calm_recording_are_the_same(cli):
    rows = cli.json("compare", RECORDINGS / "steady", "--split", "+36s")

    assert {row["op"] for row in rows if row["judged"]} >= {"get", "set"}
    assert {row["change"] for row in rows} == {"same"}


@pytest.fixture
def run_log(log):
    """300 Gets on two workers. `pull_us` is added to those on kvw-1, as a pull."""

    def write(name, pull_us=0, size=64, failing=0, count=300):
        draw, records = random.Random(name), []
        for number in range(count):
            trace_id, at_s, pod = f"{name}-{number}", number / 10, f"kvw-{number % 2}"
            took_us = draw.randrange(900, 1100) + pull_us * (number % 2)
            if pull_us and number % 2:
                pull = (
                    f"[Get] Remote done, count: 1, path: TCP, cost: {pull_us / 1000}ms, src=10.0.0.1:1, dst=10.0.0.2:1"
                )
                records.append(info(at_s - 0.0002, trace_id, pull, pod=pod))
            records.append(worker_get(at_s - 0.0001, trace_id, took_us - 200, pod=pod))
            records.append(sdk_get(at_s, trace_id, took_us, size=size, status=1002 * (number < failing)))
        return log(*records, name=name)

    return write


def test_the_rows_name_the_phase_and_the_node(cli, run_log, monkeypatch):
    use_children(monkeypatch, 2)

    whole, first, *others = cli.json("compare", run_log("old"), run_log("new", pull_us=1000))

    assert (whole["side"], whole["op"], whole["phase"], whole["change"]) == ("sdk", "get", None, "worse")
    assert whole["mean_low_us"] < 500 < whole["mean_high_us"]
    assert (whole["count_after"], whole["requests_per_s_after"]) == (300, pytest.approx(10, rel=0.01))
    assert (whole["nodes"][0]["name"], whole["nodes"][0]["adds_us"]) == ("kvw-1", pytest.approx(500, rel=0.03))
    assert (first["phase"], first["change"], first["mean_after_us"]) == ("data_rpc", "worse", 500)
    assert {row["change"] for row in others} == {"same"}


def test_csv_has_the_same_rows(cli, run_log):
    paths = run_log("old"), run_log("new", pull_us=1000)

    rows = list(csv.DictReader(cli.text("compare", *paths, "--csv").splitlines()))

    assert [list(row) for row in rows] == [list(row) for row in cli.json("compare", *paths)]


@pytest.mark.parametrize(
    ("after", "options", "status", "said"),
    [
        ({}, "0%", 0, ""),
        ({"pull_us": 1000}, "10%", 3, "sdk get is worse by over 10%"),
        ({"pull_us": 1000}, "150%", 0, ""),
        ({"pull_us": 1000}, "10% --node kvw-0", 0, ""),
        ({"failing": 15}, "10%", 3, "errors 0.00% -> 5.00%"),
        ({"count": 5}, "10%", 3, "there is no data"),
        ({}, "10% --op set", 3, "there is no data"),
        ({}, "ten", 2, "not a percentage"),
    ],
)
def test_the_gate(cli, run_log, after, options, status, said):
    cli.text("compare", run_log("old"), run_log("new", **after), "--fail-if-worse", *options.split(), status=status)

    assert said in cli.stderr


def test_the_gate_fails_if_an_op_has_vanished(cli, log, run_log):
    sets = run_log("sets").read_text().replace("DS_KV_CLIENT_GET", "DS_KV_CLIENT_DELETE")
    before = log(run_log("old").read_text(), "".join(line for line in sets.splitlines(True) if "DELETE" in line))

    cli.text("compare", before, run_log("new"), "--fail-if-worse", "10%", status=3)

    assert "sdk delete has no data after" in cli.stderr
    assert "The mix of ops differs" in cli.stderr


def test_other_sizes_are_warned_of(cli, run_log):
    cli.text("compare", run_log("old"), run_log("new"))
    assert cli.stderr == ""
    cli.text("compare", run_log("old"), run_log("new", size=1 << 20))
    assert "Before: <=1KiB 100%. After: <=1MiB 100%" in cli.stderr


def test_two_times_of_one_log(cli, run_log):
    whole, *_ = cli.json("compare", run_log("one"), "--before", "02:00:00..02:00:05", "--after", "02:00:20..")

    assert (whole["count_before"], whole["count_after"]) == (50, 100)
    assert "give AFTER too" in cli.refusal("compare", run_log("one"))
    assert "is not a range" in cli.refusal("compare", run_log("one"), "--before", "02:00", "--after", "02:01..")


@pytest.mark.parametrize(("lang", "verdict"), [("en", "worse"), ("zh", "变差")])
def test_the_page_draws_it_and_names_from_outside_stay_text(cli, run_log, tmp_path, lang, verdict):
    cli.text("compare", run_log("<b>old"), run_log("new", pull_us=1000), "-o", tmp_path / "c.html", "--lang", lang)

    html = (tmp_path / "c.html").read_text()
    assert f'is-worse">{verdict}' in html
    assert html.count("<polyline") == 4
    assert "data_rpc" in html and "kvw-1" in html
    assert "&lt;b&gt;old" in html and "<b>old" not in html
