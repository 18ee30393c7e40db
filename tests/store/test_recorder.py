import os
import subprocess
import sys
import time

import pytest

from kvwatch.store.admission import Admission
from kvwatch.store.database import Database, PendingWrites, RequestRow
from kvwatch.store.reader import StoreReader
from kvwatch.store.recorder import Recorder
from support.engine import requests_in
from support.lines import many_gets, sdk

DAY_S = 86_400


def rows(first, last, kept_at_s, size_bytes=10):
    return [RequestRow(b"%d" % n, f"t{n}", kept_at_s, b"{}", os.urandom(size_bytes)) for n in range(first, last)]


@pytest.fixture
def database(tmp_path):
    opened = Database(tmp_path, keep_s=7 * DAY_S, keep_bytes=1_000_000)
    opened.start()
    yield opened
    opened.close()


def test_a_request_that_comes_twice_is_kept_once(database):
    assert database.commit(PendingWrites(rows(0, 400, 5)), 5).new_rows == 400
    assert database.commit(PendingWrites(rows(300, 500, 5)), 5).new_rows == 100


def test_old_requests_are_pruned(database, tmp_path):
    database.commit(PendingWrites(rows(0, 2, 0) + rows(2, 4, 2 * DAY_S)), 2 * DAY_S)

    database.commit(PendingWrites(), 8 * DAY_S)
    assert StoreReader(tmp_path).trace_ids("t", 9) == ["t2", "t3"]
    database.commit(PendingWrites(), 10 * DAY_S)
    assert StoreReader(tmp_path).trace_ids("t", 9) == []


def test_the_directory_stays_within_its_bytes_and_keeps_the_newest(database, tmp_path):
    for turn in range(30):
        database.commit(PendingWrites(rows(100 * turn, 100 * turn + 100, 5, size_bytes=1500)), 5)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1_000_000

    kept = {int(name[1:]) for name in StoreReader(tmp_path).trace_ids("t", 9999)}
    assert len(kept) > 250 and kept == set(range(min(kept), 3000))


def test_a_database_that_is_removed_is_made_again(database, tmp_path):
    for path in tmp_path.iterdir():
        path.unlink()

    database.commit(PendingWrites(rows(0, 1, 5)), 5)

    assert StoreReader(tmp_path).trace_ids("t", 9) == ["t0"]


async def test_exemplars_point_only_at_requests_that_are_in_the_store(database, monkeypatch):
    recorder = Recorder(database, int.bit_length)
    recorder.keep(requests_in(many_gets(1, query_us=9000).values())[0], b"its lines")
    assert recorder.exemplars == {}

    recorder.flush()
    await recorder.settle()
    assert [each.trace_id for each in recorder.exemplars.values()] == ["get-0"]

    later_s = time.time() + 8 * DAY_S
    monkeypatch.setattr(time, "time", lambda: later_s)
    await recorder.close([b"checkpoint"])
    assert recorder.exemplars == {}


def test_a_burst_is_kept_whole_and_a_flood_as_its_slowest_and_a_spread():
    lines = [sdk(n, 10_000 + n * 7 % 6000, trace=f"t{n}", status=1001 if n % 500 == 0 else 0) for n in range(6000)]
    requests = requests_in(["".join(lines)])
    assert Admission().choose(requests, 0) == requests
    admission = Admission(burst=200, per_s=50)

    chosen = admission.choose(requests, 0)

    assert len(set(chosen)) == len(chosen) == 200
    assert {each.total_us for each in chosen} >= set(range(15_900, 16_000))
    assert {each for each in requests if each.status} <= set(chosen)
    assert {each.end_us % 6000 // 600 for each in chosen if each.total_us < 15_900} == set(range(10))
    assert (len(admission.choose(requests, 0)), len(admission.choose(requests, 2))) == (0, 100)


def test_reading_inside_the_daemon_leaves_its_locks_in_place(database, tmp_path):
    """Without them, any other program that opens and closes the database removes the log under the daemon."""
    database.commit(PendingWrites(rows(0, 1, 5)), 5)
    StoreReader(tmp_path).last_id()

    visit = (
        "import sqlite3; c = sqlite3.connect('kvwatch.db'); c.execute('SELECT * FROM requests').fetchall(); c.close()"
    )
    subprocess.run([sys.executable, "-c", visit], cwd=tmp_path, check=True)

    assert (tmp_path / "kvwatch.db-wal").exists()
