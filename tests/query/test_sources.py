"""Logs and stores give the same selection: on the shared clock, by the daemon's limits, and from several stores."""

import gzip
import shutil
import sqlite3
from contextlib import closing

import pytest

from kvwatch.offline import narrowing
from kvwatch.query.arrivals import NewInStores
from kvwatch.store.database import Database, PendingWrites
from kvwatch.store.stores import Stores
from support.offline import info, sdk_get, worker_get
from support.processes import Daemon
from support.samples import DATA
from support.stored import row

AHEAD_S = {"app": 0, "fast": 8 * 3600, "late": -25}
PULL = "[Get] Remote done, count: 1, path: TCP, cost: 0.100ms, src=10.0.0.1:1, dst=10.0.0.2:1"
RANGES = ["--since 02:01:50 --until 02:01:53", "--since +10s --until +13s"]
IN_RANGE = sorted(f"{pod}-{second}" for pod in AHEAD_S for second in (110, 111, 112))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """From 02:01:40, each client makes a Get a second, of 3 ms. A daemon with `--slow 2ms` has kept them all."""
    home, lines = tmp_path_factory.mktemp("skewed"), [info(100.1, "named", PULL)]
    for second in range(100, 120):
        for pod, ahead_s in AHEAD_S.items():
            params = ",transportType:UB" if pod == "app" else ",transportType:TCP"
            lines += [worker_get(second + 0.4999, f"{pod}-{second}")]
            lines += [sdk_get(second + 0.5 + ahead_s, f"{pod}-{second}", 3000, pod=pod, params=params)]
    (home / "logs").mkdir()
    for pod, name in [("kvw", "access.log"), *((pod, f"ds_client_access_{pod}.log") for pod in AHEAD_S)]:
        (home / "logs" / name).write_text("".join(line for line in lines if f"| {pod} |" in line))
    with Daemon(home, home / "logs", "--from-start", "--ttl", "1s", "--slow", "2ms") as daemon:
        daemon.wait_for("kvwatch_recorder_kept_total", 60)
        daemon.stop()
    return home


@pytest.fixture(params=["logs", "narrow", "store"])
def source(request, home, monkeypatch):
    if request.param == "narrow":
        monkeypatch.setattr(narrowing, "WORTH_NARROWING_BYTES", 0)
    return ["--state-dir", home / "state"] if request.param == "store" else [home / "logs", "--slow", "2ms"]


@pytest.mark.parametrize("times", RANGES)
def test_a_range_is_one_moment_on_every_pod(cli, source, times, tmp_path):
    found = {each["trace_id"]: each["end"] for each in cli.json("traces", *source, *times.split())}

    assert sorted(found) == IN_RANGE and found["fast-110"].endswith("T10:01:50.500000")
    assert [each["count"] for each in cli.json("stats", *source, *times.split())] == [9]
    assert ": 9 sdk" in cli.text("report", *source, *times.split(), "-o", tmp_path / "report.html")


def test_a_series_is_cut_on_the_shared_clock(cli, source):
    rows = cli.json("stats", *source, "--every", "10s")

    assert [(each["start"][11:19], each["count"]) for each in rows] == [("02:01:40", 30), ("02:01:50", 30)]


def test_a_moment_is_on_the_shared_clock(cli, source):
    found = cli.json("traces", *source, "--at", "02:01:50.4985")

    assert sorted(each["trace_id"] for each in found) == ["app-110", "fast-110", "late-110"]


@pytest.mark.parametrize("times", RANGES)
def test_a_bundle_has_the_range_of_every_pod(cli, source, times, tmp_path):
    (fields,) = cli.json("bundle", *source, *times.split(), "-o", tmp_path / "b.tgz")
    found = sorted(each["trace_id"] for each in cli.json("traces", tmp_path / "b.tgz"))

    assert (fields["since"][11:19], fields["until"][11:19], fields["slow"]) == ("02:01:50", "02:01:53", ["2ms"])
    assert found == IN_RANGE if fields["kept_only"] else set(found) > set(IN_RANGE)


def test_a_store_knows_its_daemon_s_limits_and_the_parameters(cli, home):
    state = "--state-dir", home / "state"

    assert [each["slow"] for each in cli.json("stats", *state)] == [60]
    assert [each["slow"] for each in cli.json("stats", *state, "--slow", "4ms")] == [0]
    assert [each["client"] for each in cli.json("traces", *state, "--transport", "UB")] == ["app"] * 20
    assert len(cli.json("traces", *state, "--param", "timeout=0")) == 60


def parts_of(state, target):
    """Two copies. Each lacks a third of the requests that the other has."""
    for number in (0, 1):
        shutil.copytree(state, target / str(number))
        with closing(sqlite3.connect(target / str(number) / "kvwatch.db")) as connection, connection:
            connection.execute("DELETE FROM requests WHERE id % 3 = ?", (number,))
    return "--state-dir", target / "0", "--state-dir", target / "1"


def test_several_stores_are_read_as_one(cli, tmp_path):
    whole = tmp_path / "whole"
    whole.mkdir()
    (whole / "kvwatch.db").write_bytes(gzip.decompress((DATA / "state-0.1.0" / "daemon.db.gz").read_bytes()))
    parts, requests = parts_of(whole, tmp_path), cli.json("traces", "--state-dir", whole)

    for command in ["traces"], ["stats"], ["incidents"], *(["show", each["trace_id"]] for each in requests[:3]):
        assert cli.json(*command, *parts) == cli.json(*command, "--state-dir", whole) != [], command
    assert len(cli.json("traces", *parts[2:])) < len(requests) == 62


def test_a_new_request_comes_once_whichever_store_keeps_it_first(tmp_path):
    databases = [Database(tmp_path / name, 86_400, 10**9) for name in "ab"]
    for each in databases:
        each.start()
    new_rows, seen = NewInStores(Stores([tmp_path / "a", tmp_path / "b"])), []
    for database, numbers in zip(reversed(databases), [(1, 2), (2, 3)], strict=True):
        database.commit(PendingWrites([row(number) for number in numbers]), 5)
        seen += [request.trace_id for _, request in new_rows]
        database.close()

    assert seen == ["t1", "t2", "t3"]


@pytest.mark.parametrize(
    "typed",
    [
        "--since 1h --since=2h",
        "-n 1 --limit 2",
        "--slow 1ms --slow 2ms",
        "--slow get=1ms,get=2ms",
        "--config a --config b",
    ],
)
def test_a_second_value_is_refused(cli, typed):
    assert "is given twice" in cli.refusal("top", "nowhere", *typed.split())
