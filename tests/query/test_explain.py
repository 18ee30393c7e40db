"""`explain`, on traffic in which the cause of slowness is planted."""

import random
import re
from pathlib import Path

import pytest

from kvwatch.query import explain
from support.offline import info, sdk_get, use_children, worker_get
from support.samples import RECORDINGS


def calls(seed, count=1200):
    draw = random.Random(seed)
    return [
        {
            "pod": f"app-{draw.randrange(6)}",
            "thread": draw.randrange(4),
            "key": f"{draw.choice(['model-a/blk', 'model-b/blk', 'model-c/blk', 'meta', 'idx'])}_{draw.randrange(99)}",
            "size": draw.choice([100, 3000, 50_000, 1 << 20, 4 << 20]),
            "params": f",transportType:{draw.choice(['SHM', 'SHM', 'UB', 'TCP'])},Write_mode:{draw.randrange(5)}",
            "trace_id": f"job{draw.randrange(5)};{number:012x}",
        }
        for number in range(count)
    ]


def records(calls, is_slow):
    return [
        sdk_get(at / 100, took_us=9000 if slow else 900, **call)
        for at, (call, slow) in enumerate(zip(calls, is_slow, strict=True))
    ]


def planted(calls, has_it):
    """Half of the calls with the trait are slow, and one in fifty of the others."""
    draw = random.Random(1)
    return [draw.random() < (0.5 if has_it(call) else 0.02) for call in calls]


PLANTS = {
    ("key_prefix", "model-b/"): lambda call: call["key"].startswith("model-b"),
    ("size", 4 << 20): lambda call: call["size"] == 4 << 20,
    ("client", "app-3"): lambda call: call["pod"] == "app-3",
    ("thread", 2): lambda call: (call["pod"], call["thread"]) == ("app-3", 2),
    ("trace_prefix", "job4"): lambda call: call["trace_id"].startswith("job4"),
    ("transport", "TCP"): lambda call: "TCP" in call["params"],
    ("param", "write_mode=1"): lambda call: call["params"].endswith("1"),
}


@pytest.mark.parametrize("plant", PLANTS, ids=lambda plant: plant[0])
def test_a_planted_cause_is_the_only_finding_and_its_shares_are_exact(cli, log, plant):
    traffic, has_it = calls(1), PLANTS[plant]
    is_slow = planted(traffic, has_it)

    (row,) = cli.json("explain", log(*records(traffic, is_slow)))

    assert (row["field"], row["value"]) == plant
    for name, wanted in (("slow_share", True), ("other_share", False)):
        part = [has_it(call) for call, slow in zip(traffic, is_slow, strict=True) if slow is wanted]
        assert row[name] == pytest.approx(sum(part) / len(part), abs=1e-6)


def test_independent_causes_are_all_found(cli, log):
    traffic, plants = calls(2, 3000), list(PLANTS)[:3]
    is_slow = planted(traffic, lambda call: any(PLANTS[plant](call) for plant in plants))

    rows = cli.json("explain", log(*records(traffic, is_slow)))

    assert {(row["field"], row["value"]) for row in rows} == set(plants)


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_data_has_no_findings(cli, log, seed):
    traffic = calls(seed)
    is_slow = planted(traffic, PLANTS["client", "app-3"])
    random.Random(seed).shuffle(is_slow)

    assert cli.json("explain", log(*records(traffic, is_slow))) == []
    assert "Nothing sets them apart" in cli.stderr


def test_past_the_sample_size_the_counts_are_still_exact(cli, log, monkeypatch):
    traffic = calls(1)
    path = log(*records(traffic, planted(traffic, PLANTS["client", "app-3"])))
    whole = cli.json("explain", path)
    monkeypatch.setattr(explain, "SAMPLE_SIZE", 100)
    use_children(monkeypatch)

    assert cli.json("explain", path) == whole


def test_values_that_the_logs_cannot_tell_apart_are_one_finding(cli, log):
    path = log(*(
        worker_get(at - 0.0001, f"t{at}", pod=f"kvw-{at % 3}")
        + sdk_get(at, f"t{at}", 900 if at % 3 else 9000, pod=f"app-{at % 3}")
        for at in range(90)
    ))  # fmt: skip

    rows = [(row["field"], row["value"], row["same_as"]) for row in cli.json("explain", path)]

    assert rows == [("node", "kvw-0", "client=app-0")]


@pytest.mark.parametrize(("peers", "found"), [([2, 3, 4], []), ([2, 2, 2, 2, 3, 4], ["10.0.0.2:1"])])
def test_a_peer_is_no_finding_just_because_only_slow_requests_log_theirs(cli, log, peers, found):
    pull = "[Get] Remote done, count: 1, path: TCP, cost: 8.000ms, src=10.0.0.1:1, dst=10.0.0.{}:1"
    slow = [
        info(at, f"s{at}", pull.format(peers[at % len(peers)])) + worker_get(at + 0.0001, f"s{at}", 8500)
        for at in range(60)
    ]

    rows = cli.json("explain", log(*slow, *(worker_get(at + 0.5, f"f{at}") for at in range(200))))

    assert [row["value"] for row in rows] == found


def test_a_value_that_only_stands_for_an_op_is_no_finding(cli, log):
    gets = [sdk_get(at, f"g{at}", 9000 if at % 20 == 0 else 900, key=f"blk_{at}") for at in range(200)]
    sets = [
        sdk_get(at + 0.5, f"s{at}", 9000 if at % 2 else 900, key=f"kv-{at}", params=",ttl_second:0").replace(
            "CLIENT_GET", "CLIENT_SET"
        )
        for at in range(200)
    ]

    assert [(row["field"], row["value"]) for row in cli.json("explain", log(*gets, *sets))] == [("op", "set")]


@pytest.mark.parametrize(("slow_from_s", "found"), [(10, [("job", 160 << 20, 8 << 20)]), (25, [])])
def test_a_heavy_client_is_found_if_the_others_are_slow_meanwhile(cli, log, slow_from_s, found):
    heavy = [sdk_get(10.01 + at / 20, f"h{at}", 900, pod="job", size=8 << 20) for at in range(100)]
    usual = [sdk_get(at / 10, f"u{at}", 9000 if 0 <= at / 10 - slow_from_s < 5 else 900, size=100) for at in range(400)]

    rows = cli.json("explain", log(*heavy, *usual))

    assert [(row["value"], row["bytes_per_s"], row["value_bytes"]) for row in rows] == found


def test_real_restarts_lead_with_the_restarted_workers_and_their_status(cli):
    rows = cli.json("explain", Path(__file__).parents[1] / "data/faults/restarts")

    assert {row["within"].get("culprit", row["value"]) for row in rows[:2]} == {"ds-worker-0", "ds-worker-2"}
    assert ("status", 8) in [(row["field"], row["value"]) for row in rows[:2]]


def test_a_real_stall_leads_with_its_worker_and_what_follows_from_being_slow_comes_last(cli):
    lines = cli.text("explain", RECORDINGS / "stall", "--slow", "20ms", "--side", "sdk").splitlines()

    assert lines[2].split()[:2] in (["suspect", "ds-worker-1"], ["suspect", "ds-worker-2"])
    assert ["tag", "deadline_passed"] in [line.split()[:2] for line in lines[3:]]
    assert any(re.match(r"Their suspects: ds-worker-[12] .* ds-worker-[12] ", line) for line in lines)


def test_without_slow_requests_it_says_so(cli, log):
    assert "There is nothing to explain" in cli.text("explain", log(sdk_get(1, "a")))
