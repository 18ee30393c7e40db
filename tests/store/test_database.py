"""What may and may not happen to a state directory."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from kvwatch.base.errors import KvwatchError
from kvwatch.store.database import Database, PendingWrites
from kvwatch.store.directory import MAX_SET_ASIDE
from kvwatch.store.reader import StoreReader
from support.stored import DAY_S, contents_of, rows


def execute(directory, statement):
    with closing(sqlite3.connect(directory / "kvwatch.db")) as connection:
        connection.executescript(statement)


def test_a_request_that_comes_twice_is_kept_once(database):
    assert database.commit(PendingWrites(rows(0, 400)), 5) == 400
    assert database.commit(PendingWrites(rows(300, 500)), 5) == 100


def test_an_incident_is_rewritten_in_its_place_and_can_be_withdrawn(database, reader):
    database.commit(PendingWrites(rows(0, 1), incidents={"a": b'{"n":1}', "b": b'{"n":2}', "c": b"{}"}), 5)
    database.commit(PendingWrites(incidents={"a": b'{"n":3}', "c": None}), 6)

    assert (reader.incidents(), reader.last_id(), database.resets) == ([{"n": 3}, {"n": 2}], 1, 0)


def test_a_statement_that_fails_sets_nothing_aside(database, reader, tmp_path):
    database.commit(PendingWrites(rows(0, 3)), 5)
    execute(tmp_path, "ALTER TABLE incidents RENAME TO elsewhere")

    with pytest.raises(OSError, match="no such table"):
        database.commit(PendingWrites(incidents={"a": b"{}"}), 5)

    assert (database.resets, (tmp_path / "damaged").exists(), reader.last_id()) == (0, False, 3)


def test_no_set_aside_store_makes_room_for_another_and_their_number_is_bounded(database, tmp_path):
    (tmp_path / "kvwatch.db.backup").write_text("the operator's own")
    for turn in range(MAX_SET_ASIDE + 2):
        database.close()
        (tmp_path / "kvwatch.db").write_text(f"spoilt {turn}" * 100)
        with pytest.raises(OSError, match="not a database"):
            database.commit(PendingWrites(rows(0, 1)), 5)

    places = ["damaged", "damaged/2", "damaged/3", "damaged/4", "damaged/5"]
    assert [(tmp_path / each / "kvwatch.db").read_text()[:8] for each in places] == [f"spoilt {n}" for n in range(5)]
    assert database.resets == len(list((tmp_path / "damaged").rglob("kvwatch.db"))) == MAX_SET_ASIDE
    assert (tmp_path / "kvwatch.db.backup").exists()


def test_an_old_sqlite_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))

    for use in Database(tmp_path / "state", DAY_S, 10**6).start, StoreReader(tmp_path / "state").last_id:
        with pytest.raises(KvwatchError, match=r"SQLite 3\.7\.17.*3\.26\.0 or newer"):
            use()
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("killed", [False, True], ids=["stopped", "killed"])
@pytest.mark.parametrize(("owner", "other", "checkpoint"), [("join", "run", b"joiner"), ("run", "join", b"header")])
def test_the_other_commands_state_is_refused_untouched(
    open_database, tmp_path_factory, tmp_path, killed, owner, other, checkpoint
):
    database = open_database(command=owner)
    database.commit(PendingWrites(rows(0, 3), checkpoint=[checkpoint, b"more"]), 5)
    if not killed:
        database.close()
    state = shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy") / "state")
    before = contents_of(state)
    intruder, successor = Database(state, 1, 1), Database(state, DAY_S, 10**6)

    with pytest.raises(KvwatchError, match=f"belongs to `kvwatch {owner}`"):
        intruder.start(other)
    intruder.close()

    assert contents_of(state) == before
    assert successor.start(owner) == [checkpoint, b"more"]
    successor.close()


@pytest.mark.parametrize("whole_directory", [False, True])
def test_a_store_that_is_removed_is_made_again_and_that_is_said(database, reader, tmp_path, whole_directory):
    database.commit(PendingWrites(rows(0, 1)), 5)
    shutil.rmtree(tmp_path) if whole_directory else (tmp_path / "kvwatch.db").unlink()

    with capture_logs() as logged:
        database.commit(PendingWrites(rows(1, 2)), 5)
        database.commit(PendingWrites(rows(2, 3)), 5)

    assert reader.trace_ids("t", 9) == ["t1", "t2"]
    assert ([each["event"] for each in logged], database.resets) == (["state_removed"], 1)


def test_reading_inside_the_daemon_leaves_its_locks_in_place(database, reader, tmp_path):
    """Without them, any other program that opens and closes the database removes the log under the daemon."""
    database.commit(PendingWrites(rows(0, 1)), 5)
    reader.last_id()

    visit = (
        "import sqlite3; c = sqlite3.connect('kvwatch.db'); c.execute('SELECT * FROM requests').fetchall(); c.close()"
    )
    subprocess.run([sys.executable, "-c", visit], cwd=tmp_path, check=True)

    assert (tmp_path / "kvwatch.db-wal").exists()


def test_a_new_store_is_private(database, tmp_path):
    database.commit(PendingWrites(rows(0, 1)), 5)

    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
