"""`compare`, on made-up traffic whose truth is known, and on a calm recording."""

import csv
import itertools
import math
import random
import re

import pytest

from kvwatch.diagnose.request import Request
from kvwatch.query.compare import Comparison, NamedRun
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
        verdicts = {verdict_of(figures) for figures in (get.figures, *get.phases.values())}
        # One stall more leaves the tail unclear, but not the bulk.
        alarms += bool(verdicts & {"worse", "better"}) or get.figures["typical"].verdict != "same"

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


def test_the_two_halves_of_a_calm_recording_pass_the_gate(cli):
    rows = cli.json("compare", RECORDINGS / "steady", "--split", "+36s", "--fail-if-worse", "10%")

    assert {row["op"] for row in rows if row["judged"]} >= {"get", "set"}
    assert {row["change"] for row in rows} <= {"same", "unclear"}
    assert {row["change"] for row in rows if not row["judged"]} == {"unclear"}
    # Its Gets drift by an eighth, which is too much to call the same. Their outcomes do not move.
    get = next(row for row in rows if row["op"] == "get")
    assert [get[f"{name}_change"] for name in ("errors", "misses", "missing_keys")] == ["same"] * 3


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


def calls(count=3000, seconds=60, op="get", seed=1, took_us=500, during=(0, 0), run=None, **fault):
    """Even traffic. In the part of the run `during`, requests take on the fields in `fault`."""
    draw, run = random.Random(seed), run or Run()
    for number in range(count):
        request = Request("", "sdk", op, 0, number * seconds * 10**6 // count, round(took_us * draw.uniform(0.8, 1.2)))
        request.keys, request.keys_missing = 16, 0
        for name, value in fault.items() if during[0] <= number / count < during[1] else ():
            setattr(request, name, value)
        run.observe(request)
    return run


def judge(before, after):
    comparison = Comparison(NamedRun("", before, {}), NamedRun("", after, {}))
    return {op.op: op.verdict for op in comparison.ops}, "; ".join(comparison.gate_failures(0.1))


ALL, EIGHTH = (0, 1), (0.5, 0.625)


@pytest.mark.parametrize(
    ("before", "after", "change", "said"),
    [
        ({}, {"during": ALL, "outcome": "miss", "total_us": 100}, "worse", "misses 0.00% -> 100.00%"),
        ({}, {"during": EIGHTH, "outcome": "miss"}, "unclear", "too far to pass: misses 0.00% -> 12.50%"),
        ({}, {"during": ALL, "keys_missing": 15, "total_us": 100}, "worse", "missing_keys 0.00% -> 93.75%"),
        ({}, {"during": EIGHTH, "keys_missing": 8}, "unclear", "missing_keys 0.00% -> 6.25%"),
        (
            {"during": (0, 0.002), "outcome": "error"},
            {"during": EIGHTH, "outcome": "error"},
            "worse",
            "0.20% -> 12.50%",
        ),
        ({"count": 190}, {"count": 190, "during": (0, 0.078), "outcome": "error"}, "worse", "errors 0.00% -> 7.89%"),
        ({"count": 38}, {"count": 38, "during": (0, 0.078), "outcome": "error"}, "unclear", "errors 0.00% -> 7.89%"),
        ({}, {"during": (0.5, 0.502), "total_us": 4_000_000}, "unclear", "too far to pass: mean"),
        (
            {"seconds": 15, "count": 750, "took_us": 38_000},
            {"seconds": 15, "count": 750, "took_us": 38_000, "during": (0.5, 0.52), "total_us": 241_000},
            "unclear",
            "-> 241.000 ms",
        ),
        ({"count": 40}, {"count": 15, "took_us": 50_000}, "unclear", "there is no data"),
    ],
)
def test_a_broken_run_fails_the_gate_and_its_repair_passes(before, after, change, said):
    good, broken = calls(**before), calls(seed=2, **after)

    verdicts, failures = judge(good, broken)

    assert verdicts == {"get": change}
    assert said in failures
    assert not any(figure in judge(broken, good)[1] for figure in ("errors", "miss", "too far"))


@pytest.mark.parametrize("start", [0, 0.2, 0.43, 0.5, 0.875])
@pytest.mark.parametrize("seconds", [15, 30, 60])
def test_a_slow_eighth_fails_the_gate_wherever_it_lies(start, seconds):
    slowed = calls(1000, seconds, during=(start, start + 0.125), total_us=50_600)

    verdicts, failures = judge(calls(1000, seconds), slowed)

    assert verdicts["get"] in {"worse", "unclear"}
    assert re.search(r"p99 0\.\d+ ms -> 50\.600 ms", failures)


def test_the_loss_of_the_last_hits_fails_the_gate():
    before = calls(during=ALL, outcome="miss", run=calls(count=200))

    assert "misses 93.75% -> 100.00%" in judge(before, calls(during=ALL, outcome="miss"))[1]


def test_keys_that_the_logs_do_not_tell_of_are_not_judged():
    assert judge(calls(during=ALL, keys_missing=8), calls(during=ALL, keys_missing=None)) == ({"get": "same"}, "")


@pytest.mark.parametrize(
    ("op", "before_us", "after_us", "change"),
    [
        ("mcreate", 3, 4, "unclear"),
        ("mcreate", 9, 40, "unclear"),
        ("mcreate", 4, 6000, "unclear"),  # only the second run has the worker's records
        ("mcreate", 3000, 4000, "worse"),
        ("hetero_generatekey", 3, 4, "same"),
        ("get", 30, 60, "worse"),
    ],
)
def test_a_time_that_means_nothing_fails_no_gate(op, before_us, after_us, change):
    verdicts, failures = judge(calls(500, op=op, took_us=before_us), calls(500, op=op, took_us=after_us))

    assert (verdicts[op], bool(failures)) == (change, change == "worse")


def test_errors_count_where_times_mean_nothing():
    failing = calls(op="mcreate", took_us=4, during=EIGHTH, outcome="error")

    assert "errors 0.00% -> 12.50%" in judge(calls(op="mcreate", took_us=4), failing)[1]


def test_a_new_op_is_unclear_and_fails_the_gate_only_if_it_fails():
    assert judge(calls(), calls(op="set", run=calls())) == ({"get": "same", "set": "unclear"}, "")
    failing = calls(op="set", run=calls(), during=ALL, outcome="error")
    assert judge(calls(), failing)[1] == "sdk set is new, and 3,000 of its 3,000 requests failed"


def test_an_op_with_too_few_requests_to_judge_fails_the_gate_if_it_is_far_slower():
    before, after = calls(40, op="set", run=calls(300)), calls(15, op="set", took_us=50_000, run=calls(300))

    assert "sdk set is unclear" in judge(before, after)[1]


def test_calm_runs_with_drift_and_stalls_pass_the_gate_19_times_in_20():
    runs = [run_of(traffic(seed, 40)) for seed in range(11)]

    failures = [judge(before, after)[1] for before, after in itertools.permutations(runs, 2)]

    assert sum(map(bool, failures)) <= len(failures) / 20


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


@pytest.mark.parametrize(("lang", "word"), [("en", "unclear"), ("zh", "无法确定")])
def test_the_page_and_the_rows_say_unclear(cli, run_log, tmp_path, lang, word):
    paths = run_log("old", count=38), run_log("new", count=38, failing=3)

    whole, *_ = cli.json("compare", *paths, "-o", tmp_path / "c.html", "--lang", lang)

    assert (whole["change"], whole["errors_change"]) == ("unclear", "unclear")
    assert f'sdk get <span class="verdict is-unclear">{word}' in (tmp_path / "c.html").read_text()


@pytest.mark.parametrize(("lang", "verdict"), [("en", "worse"), ("zh", "变差")])
def test_the_page_draws_it_and_names_from_outside_stay_text(cli, run_log, tmp_path, lang, verdict):
    cli.text("compare", run_log("<b>old"), run_log("new", pull_us=1000), "-o", tmp_path / "c.html", "--lang", lang)

    html = (tmp_path / "c.html").read_text()
    assert f'is-worse">{verdict}' in html
    assert html.count("<polyline") == 4
    assert "data_rpc" in html and "kvw-1" in html
    assert "&lt;b&gt;old" in html and "<b>old" not in html


def answer(before, after):
    found = Comparison(NamedRun("", before, {}), NamedRun("", after, {})).answer()
    return " ".join(each.en for each in (found.headline, *itertools.chain(*found.points)))


def test_the_tail_is_explained_by_its_own_requests_and_not_by_the_mean_or_the_longest():
    def run(*slow):
        made = Run()
        for number in range(3000):
            phases, suspects = next((rest for every, *rest in slow if number % every == 7), ({}, []))
            request = Request("", "sdk", "get", 0, number * 20_000, 1000 + sum(phases.values()))
            request.phases, request.suspects = {"entry_process": 1000} | phases, suspects
            made.observe(request)
        return made

    longest = 3000, {"entry_l2": 9_000_000}, ["kvw-0"]
    tail = 50, {"data_queue": 40_000}, ["kvw-1"]
    common = 4, {"meta_queue": 8000}, ["kvw-2"]

    said = answer(run(), run(longest, tail, common))

    # Of the 31 slowest, 30 have 40 ms in data_queue: 40 ms * 30 / 31.
    assert "P99 rose by 40 ms, from 1 ms to 41 ms. By phase: data_queue +38.7 ms, the others +1.29 ms. " in said
    assert "kvw-1 is a suspect in 97% of the slowest requests (31)." in said


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({}, "Nothing got worse."),
        ({"outcome": "miss"}, "Worse: sdk get. sdk get: the share of misses rose from 0% to 100%."),
        ({"outcome": "error", "suspects": ["a"]}, "a is a suspect in 100% of the failed requests (3,000)."),
        ({"outcome": "error", "suspects": ["a", "b"]}, "a, b are suspects together in 100% of the failed"),
        ({"outcome": "error", "suspects": ["a", "b", "c"]}, "No pod stands out in the failed"),
        ({"total_us": 900, "node": "a"}, "a is the entry worker for 100% of the slowest"),
        ({"total_us": 100}, "Better: sdk get."),
        ({"op": "set"}, "Unclear: no op has enough requests in both runs. sdk get has too few requests to compare: 0,"),
        ({"op": "set", "outcome": "error"}, "Worse: sdk set. sdk set is new, and 3,000 of its 3,000 requests failed."),
    ],
)
def test_the_answer(fault, said):
    assert said in answer(calls(), calls(seed=2, during=ALL, **fault))


def test_a_slowdown_of_every_node_names_none():
    after = Run()
    for seed, node in enumerate("abc"):
        calls(seed=seed, took_us=9000, during=ALL, node=node, suspects=[node], run=after)

    assert "No pod stands out in the slowest requests" in answer(calls(), after)


def test_ops_with_too_few_requests_share_one_note_below_the_answer(cli, tmp_path):
    cli.text("compare", RECORDINGS / "steady", "--split", "+10s", "-o", tmp_path / "c.html")

    _, after_answer = (tmp_path / "c.html").read_text().split("</section>")
    (note,) = re.findall("Not judged: .*", after_answer)
    assert "sdk delete (" in note and "sdk exist (" in note
