import sqlite3
from contextlib import closing

import pytest

from kvwatch.logs.resources import Pool, ResourceSample
from kvwatch.store import search_index
from kvwatch.store.database import PendingWrites
from kvwatch.store.pruning import Pruner
from kvwatch.store.row_ids import Search
from support.stored import DAY_S, row, rows, size_of


def numbers_in(reader):
    return sorted(int(request.trace_id[1:]) for _, request in reader.rows())


def samples(first, last):
    return [ResourceSample("w", n, 1, 2, {"client": Pool(8, 0, 0.5)}, {"miss": n}) for n in range(first, last)]


def test_all_that_is_too_old_is_pruned(database, reader):
    old = PendingWrites(rows(0, 2, 0), incidents={"old": b"{}"}, resources=samples(0, 2))
    new = PendingWrites(rows(2, 4, 2 * DAY_S), incidents={"new": b'{"n":2}'}, resources=samples(2, 4))
    database.commit(old, 0)
    database.commit(new, 2 * DAY_S)

    database.commit(PendingWrites(), 8 * DAY_S)
    assert (numbers_in(reader), reader.incidents(), reader.resources()) == ([2, 3], [{"n": 2}], samples(2, 4))
    database.commit(PendingWrites(), 10 * DAY_S)
    assert (numbers_in(reader), reader.incidents(), reader.resources()) == ([], [], [])


def test_the_directory_stays_within_its_bytes_and_keeps_the_newest(database, reader, tmp_path):
    for turn in range(30):
        database.commit(PendingWrites(rows(100 * turn, 100 * turn + 100, size_bytes=1200)), 5)
        assert size_of(tmp_path) <= 1_000_000

    kept = numbers_in(reader)
    assert len(kept) > 250 and kept == list(range(kept[0], 3000))


@pytest.mark.parametrize("limit", [{"keep_bytes": 2_000_000}, {"keep_bytes": 10**9, "keep_s": 10}], ids=["size", "age"])
def test_a_lower_limit_is_reached_in_short_steps_that_need_little_room(open_database, reader, tmp_path, limit):
    open_database(keep_bytes=10**9).commit(PendingWrites(rows(0, 9000, 0, 1500) + rows(9000, 9100, 95, 1500)), 95)
    database = open_database(**limit)
    before_bytes = size_of(tmp_path)
    peaks_bytes = []  # the write-ahead log is at its largest just before it is emptied
    database._connection.set_trace_callback(lambda statement: peaks_bytes.append(size_of(tmp_path)))

    database.commit(PendingWrites(), 100)
    assert database.is_untidy and len(numbers_in(reader)) > 7000
    while database.is_untidy:
        database.tidy(100)

    assert 18_000_000 < before_bytes < max(peaks_bytes) < before_bytes + 2_000_000 and size_of(tmp_path) <= 2_000_000
    assert numbers_in(reader)[-100:] == list(range(9000, 9100))


def test_a_disk_too_full_for_a_whole_step_is_freed_by_smaller_ones(open_database, reader, tmp_path, monkeypatch):
    """Filling a real disk takes privileges, so SQLite's refusal is injected for each step of more than 20 rows."""
    open_database(keep_bytes=10**9).commit(PendingWrites(rows(0, 1000, size_bytes=1200)), 5)
    database, remove_some = open_database(keep_bytes=1_000_000), Pruner.remove_some
    database.is_untidy = True

    def on_a_full_disk(pruner, *arguments):
        if pruner.step_rows > 20:
            error = sqlite3.OperationalError("database or disk is full")
            error.sqlite_errorcode = sqlite3.SQLITE_FULL
            raise error
        return remove_some(pruner, *arguments)

    monkeypatch.setattr(Pruner, "remove_some", on_a_full_disk)

    while database.is_untidy:
        database.tidy(5)

    assert size_of(tmp_path) <= 1_000_000


def test_an_incident_keeps_its_examples_and_resources_when_their_neighbours_are_pruned(database, reader):
    database.commit(PendingWrites(rows(0, 10), incidents={"a": b'{"examples":["t3"]}'}, resources=samples(0, 5)), 5)
    for turn in range(1, 10):
        database.commit(PendingWrites(rows(100 * turn, 100 * turn + 100, size_bytes=1200)), 5)

    assert [len(reader.trace(trace_id)) for trace_id in ("t2", "t3", "t4")] == [0, 1, 0]
    assert (reader.resources(), reader.incident("a")) == (samples(0, 5), {"examples": ["t3"]})
    database.commit(PendingWrites(), 8 * DAY_S)
    assert reader.trace("t3") == []


def test_incidents_and_resources_cannot_push_the_requests_out(database, reader, tmp_path):
    for turn in range(20):
        incidents = {f"{turn}-{n}": b'{"summary":"%s"}' % (b"x" * 3000) for n in range(20)}
        kept, resources = rows(20 * turn, 20 * turn + 20, size_bytes=1200), samples(300 * turn, 300 * turn + 300)
        database.commit(PendingWrites(kept, incidents=incidents, resources=resources), 5)
        assert reader.incident(f"{turn}-0") and len(reader.resources()) >= 150  # each keeps about its tenth

    assert size_of(tmp_path) <= 1_000_000 and len(numbers_in(reader)) > 150
    assert reader.incident("19-19") and reader.resources()[-1].at_us == 5999


def test_the_search_index_is_pruned_with_its_requests(database, reader, tmp_path, monkeypatch):
    monkeypatch.setattr(search_index, "BLOCK_BITS", 5)
    for turn in range(20):
        database.commit(PendingWrites([row(100 * turn + n, size_bytes=1200, node="w") for n in range(100)]), 5)
        while database.is_untidy:
            database.tidy(5)

    with closing(sqlite3.connect(tmp_path / "kvwatch.db")) as connection:
        (entries,) = connection.execute("SELECT count(*) FROM search_terms").fetchone()
    assert len(reader.find(Search(pod="w", limit=9999))) == len(numbers_in(reader)) > entries - 32


def test_a_day_of_many_incidents_pushes_out_only_its_own(database, reader):
    database.commit(PendingWrites(incidents={"calm": b"{}"}), 0)
    for turn in range(20):
        incidents = {f"{turn}-{n}": b'{"summary":"%s"}' % (b"x" * 3000) for n in range(20)}
        database.commit(PendingWrites(incidents=incidents), DAY_S)

    assert (reader.incident("calm"), reader.incident("0-0")) == ({}, None)


def test_the_room_of_requests_that_are_thinned_out_is_given_back(open_database, tmp_path):
    database, kept = open_database(keep_bytes=10**9), rows(0, 2000, size_bytes=1200)
    database.commit(PendingWrites(kept), 5)

    database.commit(PendingWrites(withdrawn=[each.identity for each in kept[::2]]), 5)
    while database.is_untidy:
        database.tidy(5)
    database.close()

    assert size_of(tmp_path) < 2 * sum(len(each.request) + len(each.evidence) for each in kept[1::2])
