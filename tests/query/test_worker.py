"""`worker`, on two workers whose every moment is known. kvw-b's clock is eight hours ahead."""

import re

import pytest

from support.offline import info, prefix, sdk_get, worker_get
from support.samples import DATA, RECORDINGS, log_files, read

AHEAD_S = 28_800


@pytest.fixture
def cluster(log):
    def pulled(at_s, trace_id, took_ms):
        """A Get on kvw-a that spends nearly all its time in kvw-b's handler."""
        ends = "src=10.0.0.1:1, dst=10.0.0.2:1"
        served = f"[GetObjectRemote] finish, objectKey: k, payload size: 1, cost: {took_ms}.000ms, {ends}"
        return (
            info(at_s + AHEAD_S - 0.0003, trace_id, served, pod="kvw-b")
            + info(
                at_s - 0.0002,
                trace_id,
                f"[Get] Remote done, count: 1, path: TCP, cost: {took_ms}.200ms, {ends}",
                pod="kvw-a",
            )
            + worker_get(at_s - 0.0001, trace_id, took_ms * 1000 + 400, pod="kvw-a")
            + sdk_get(at_s, trace_id, took_ms * 1000 + 600)
        )

    ticks = [info(AHEAD_S + at / 10, "", "tick", pod="kvw-b") for at in (*range(100), *range(120, 200))]
    before_restart = info(AHEAD_S - 60, "", "Worker process executing a shutdown.", pod="kvw-b").replace("| 5:", "| 4:")
    warning = prefix(AHEAD_S + 9.5, "", "kvw-b", "evict.cpp:9").replace("| I |", "| W |") + " memory is short\n"
    return log(
        *(pulled(at, f"quick-{at}", 1) for at in range(1, 9)), pulled(12, "stuck", 2000), pulled(15, "later", 10),
        *ticks, before_restart, warning, warning.replace("09.5", "09.6"), info(40, "", "tick", pod="kvw-a"),
    )  # fmt: skip


def by_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


@pytest.mark.parametrize(
    ("pod", "at", "role"),
    [("kvw-a", "02:00:11", "entry"), ("10.0.0.2", "10:00:11", "data"), ("app", "02:00:11", "client")],
)
def test_a_request_is_in_flight_on_each_of_its_pods_by_their_own_clocks(cli, cluster, pod, at, role):
    (found,) = by_kind(cli.json("worker", pod, cluster, "--at", at), "in_flight")

    assert (found["trace_id"], found["role"], found["phase"], found["owners"]) == (
        "stuck",
        role,
        "data_process",
        ["kvw-b"],
    )
    assert found["start_us"] == -1_000_600


def test_work_for_other_nodes_shows_from_the_workers_own_log_alone(cli, log, cluster):
    own = log(*(line for line in cluster.read_text().splitlines(True) if "kvw-b" in line), name="own")

    (found,) = by_kind(cli.json("worker", "kvw-b", own, "--at", "10:00:11"), "in_flight")

    assert (found["trace_id"], found["role"], found["phase"], found["took_us"]) == (
        "stuck",
        "data",
        "data_process",
        2_000_000,
    )


def test_silences_restarts_and_warnings(cli, cluster):
    objects = cli.json("worker", "kvw-b", cluster, "--at", "10:00:11")

    assert [(each["first"][17:], each["last"][17:]) for each in by_kind(objects, "silence")] == [
        ("09.900000", "11.999700")
    ]
    assert [(each["pid"], each["stopped"]) for each in by_kind(objects, "process")] == [(5, False), (4, True)]
    assert [(each["count"], each["time"][17:]) for each in by_kind(objects, "warning")] == [(2, "09.600000")]
    assert "restarted at 2026-05-10T10:00:00; the one before was stopped" in cli.text(
        "worker", "kvw-b", cluster, "--at", "10:00:11"
    )


def test_a_worker_that_never_wrote_again(cli, cluster):
    (silence,) = by_kind(cli.json("worker", "kvw-b", cluster, "--at", "10:00:30"), "silence")

    assert (silence["first"][17:], silence["last"]) == ("19.900000", None)


def test_a_real_workers_resources_come_from_both_sides_of_the_moment(cli):
    objects = cli.json("worker", "ds-worker-1", RECORDINGS / "release-0.8.0", "--at", "+15s")

    earlier, later = by_kind(objects, "resources")
    assert earlier["time"] <= objects[0]["time"] < later["time"]
    assert earlier["memory_used_bytes"] > 0


def test_an_unknown_pod_is_refused_with_those_that_exist(cli, cluster):
    assert "there are kvw-a, kvw-b, app" in cli.refusal("worker", "kvw-c", cluster, "--at", "02:00", status=1)
    assert "give the moment with --at" in cli.refusal("worker", "kvw-a", cluster)


LAUNCH, START, STOP = "Worker non-default flags:", "Worker start success", "Worker process executing a shutdown."
LEAVE = "CLUSTER_DEGRADED cluster=a role=worker state=leaving address=x reason=shutdown"


@pytest.mark.parametrize(
    ("lines", "processes", "said"),
    [
        ({0: LAUNCH, 2: START, 9: STOP}, [("00", "09", True, True)], "it was stopped in good order"),
        ({0: LAUNCH, 2: START, 9: LEAVE}, [("00", "09", True, True)], "it was stopped in good order"),
        ({0: LAUNCH, 2: STOP}, [("00", "02", False, False)], "no restart"),
        (
            {0: LAUNCH, 2: START, 9: STOP, 20: "Git Commit: abc", 20.1: LAUNCH, 22: START},
            [("20", "22", True, False), ("00", "09", True, True)],
            "pid 5, restarted at 2026-05-10T02:00:20; the one before was stopped at 2026-05-10T02:00:09",
        ),
        (
            {0: LAUNCH, 2: START, 9: "tick", 20: LAUNCH, 22: START},
            [("20", "22", True, False), ("00", "09", True, False)],
            "the one before wrote its last record at 2026-05-10T02:00:09",
        ),
    ],
    ids=["stop", "stop of release 0.9", "failed start", "restart in a container", "crash in a container"],
)
def test_a_workers_processes_are_told_as_its_changes_are(cli, log, lines, processes, said):
    path = log(*(info(at_s, "", text) for at_s, text in lines.items()), sdk_get(40, "t"))

    found = by_kind(cli.json("worker", "kvw", path, "--at", "02:00:30"), "process")

    assert [
        (each["first"][17:19], each["last"][17:19], each["started"], each["stopped"]) for each in found
    ] == processes
    assert said in cli.text("worker", "kvw", path, "--at", "02:00:30")


@pytest.mark.parametrize("logs", ["*", "resource*"])
def test_a_real_restart_is_found_when_every_process_has_the_same_pid(cli, tmp_path, logs):
    text = b"".join(map(read, log_files(DATA / "faults" / "restarts" / "node-2" / "worker", logs)))
    (tmp_path / "own").write_bytes(text)
    (tmp_path / "same").write_bytes(re.sub(rb"\| ds-worker-2 \| \d+:", b"| ds-worker-2 | 1:", text))

    own, same = (
        by_kind(cli.json("worker", "ds-worker-2", tmp_path / name, "--at", "09:48:30"), "process")
        for name in ("own", "same")
    )

    assert [each["pid"] for each in own] == [17175, 14237]
    assert same == [each | {"pid": 1} for each in own]
