"""State that the two builds of release 0.1.0 wrote, opened by this code. The later one added tables to format 1.

The daemon, agent and joiner read `stall` up to STOPPED_AT with `--slow 30ms --ttl 4s`, and got SIGTERM. The daemon and
the agent had counted 3,053 requests, and had 61 traces open. Each store held 62 requests and two incidents.
"""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from kvwatch.store.database import Database
from kvwatch.store.reader import StoreReader
from kvwatch.store.row_ids import Search
from support.bus import Deployment, assert_becomes, kept
from support.processes import Daemon, json_lines, kvwatch
from support.samples import DATA, access_records
from support.writer import write_between

STOPPED_AT, END = "2026-12-25T05:58:13.09", "2026-12-25T05:58:15.72"
COUNTED_BEFORE = 3053
OPTIONS = "--slow", "30ms", "--ttl", "4s", "--recorder-max-age", "36500d"
REQUESTS = "kvwatch_requests_total"


@pytest.fixture(params=["state-0.1.0", "state-0.1.0-late"])
def old_state(request):
    def unpack(home, name):
        state = home / name / "state"
        state.mkdir(parents=True)
        (state / "kvwatch.db").write_bytes(gzip.decompress((DATA / request.param / f"{name}.db.gz").read_bytes()))
        return state

    return unpack


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """The files have grown since the old version stopped."""
    logs = tmp_path_factory.mktemp("logs")
    write_between("stall", logs, "", "2026-12-25T05:58:11.62")
    write_between("stall", logs, "2026-12-25T05:58:11.62", STOPPED_AT)
    write_between("stall", logs, STOPPED_AT, END)
    return logs


def troubled_in(logs):
    return sorted(
        each.trace_id for each in access_records(logs) if each.total_us >= 30_000 or each.status not in (0, 3)
    )


def kept_ids(process):
    return sorted(each["trace_id"] for each in kept(process) if each["side"] == "sdk")


def test_a_daemons_state_opens_whole_and_resumes_with_exact_counts(tmp_path, logs, old_state):
    state, to_come = old_state(tmp_path, "daemon"), len(access_records(logs)) - COUNTED_BEFORE
    requests, incidents = json_lines("traces", "--state-dir", state), json_lines("incidents", "--state-dir", state)
    assert (len(requests), [each["culprit"] for each in incidents]) == (62, [None, "ds-worker-1"])

    with Daemon(tmp_path / "daemon", logs, *OPTIONS) as daemon:
        scrape = daemon.wait_for(REQUESTS, to_come, side="sdk")
        assert incidents[1]["examples"][0] in daemon.get(f"/trace/{incidents[1]['examples'][0]}?format=log")
        daemon.stop()

    assert (daemon.events("resumed")[0]["open_traces"], daemon.events("stopped")[0]["requests"]) == (61, to_come)
    assert scrape.total("kvwatch_gaps_total") == scrape.total("kvwatch_state_resets_total") == 0
    assert kept_ids(daemon) == troubled_in(logs)
    assert json_lines("traces", "--state-dir", state)[:62] == requests
    assert StoreReader(state).find(Search(key=requests[0]["key"]))[-1].trace_id == requests[0]["trace_id"]


def test_the_parameters_of_old_requests_come_from_their_lines(tmp_path, logs, old_state):
    state = old_state(tmp_path, "daemon")
    impatient = {
        line.split(" | ")[5]
        for path in logs.rglob("ds_client_access*")
        for line in path.read_text().splitlines()
        if "timeout:0" in line
    }
    expected = [each for each in json_lines("traces", "--state-dir", state) if each["trace_id"] in impatient]

    assert json_lines("traces", "--state-dir", state, "--param", "timeout=0") == expected and 0 < len(expected) < 62


def test_an_agents_and_a_joiners_state_resume_together(tmp_path, logs, old_state):
    old_state(tmp_path, "agent"), old_state(tmp_path, "joiner")
    to_come = len(access_records(logs)) - COUNTED_BEFORE

    with Deployment(tmp_path, *OPTIONS) as cluster:
        joiner, agent = cluster.joiner("joiner").wait_until_ready(), cluster.agent("agent", logs)
        assert_becomes(lambda: kept_ids(joiner), troubled_in(logs))
        assert agent.wait_for(REQUESTS, to_come, side="sdk").total(REQUESTS) == to_come

    assert "ds-worker-1" in [each["culprit"] for each in StoreReader(joiner.state_dir).incidents()]
    assert not any(each.events(name) for each in (agent, joiner) for name in ("checkpoint_unused", "state_set_aside"))


def test_run_refuses_a_joiners_state_and_touches_nothing(tmp_path, logs, old_state):
    state = old_state(tmp_path, "joiner")
    before = (state / "kvwatch.db").read_bytes()

    done = kvwatch("run", logs, "--state-dir", state, "--listen", "127.0.0.1:0", status=1)

    assert "belongs to `kvwatch join`" in done.stderr
    assert {path.name: path.read_bytes() for path in state.iterdir()} == {"kvwatch.db": before}


def test_an_old_store_reads_the_same_before_during_and_after_its_migration(tmp_path, old_state):
    state = old_state(tmp_path, "daemon")
    with closing(sqlite3.connect(state / "kvwatch.db")) as connection:
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'example_requests'").fetchall():
            connection.executescript(  # as when the size limit has pushed them out
                "INSERT INTO example_requests SELECT * FROM requests WHERE id < 3; DELETE FROM requests WHERE id < 3"
            )
    reader, original = StoreReader(state), (state / "kvwatch.db").read_bytes()

    def facts():
        return reader.pods_by_address(), reader.clock_offsets_us()

    def contents():
        traces = [each.as_stored() for trace_id in reader.trace_ids("", 99) for each in reader.trace(trace_id)]
        return traces, [each.as_stored() for _, each in reader.rows()], reader.changes(), reader.sample(), facts()

    before, (pods, offsets_us) = contents(), facts()
    assert pods.items() >= {("127.0.0.1:49123", "ds-worker-2"), ("127.0.0.1:54825", "ds-worker-1")}
    assert offsets_us.keys() >= set(pods.values()) and max(map(abs, offsets_us.values())) < 500_000  # on one host
    assert (state / "kvwatch.db").read_bytes() == original
    assert len(before[0]) == 62 and all(each["slow"] == (each["total_us"] >= 5000) for each in before[0])
    with closing(Database(state, 10**10, 10**9)) as database:
        database.start()
        assert contents() == before
        database.tidy(0)
        assert contents() == before
        while database.is_untidy:
            database.tidy(0)

    with closing(sqlite3.connect(state / "kvwatch.db")) as connection:
        assert [json.loads(body) for (body,) in connection.execute("SELECT request FROM requests")] == before[1]
        assert connection.execute("SELECT * FROM old_rows").fetchall() == []
    assert contents() == before
