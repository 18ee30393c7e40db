"""Lookups in a state directory must not read all of it."""

from contextlib import closing

import pytest

from kvwatch.base.stamps import format_stamp
from kvwatch.query.arrivals import NewRows
from kvwatch.store import reader
from kvwatch.store.database import Database, PendingWrites
from support.stored import START_US, row

ROWS = 8000
STEP_US = 10**6


def fill(state_dir, rows):
    with closing(Database(state_dir, 86_400, 10**9)) as database:
        database.start("run")
        database.commit(PendingWrites(rows), 5)
    return "--state-dir", state_dir


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    """A request a second, and one from 1970."""
    rows = [row(number, end_us=START_US + number * STEP_US) for number in range(ROWS)]
    return fill(tmp_path_factory.mktemp("state"), [*rows, row(ROWS, trace_id="stray", end_us=10**9)])


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("show t1500", ["t1500"]),
        ("traces --trace t1500", ["t1500"]),
        ("traces --trace nothing", []),
        (f"traces --since {format_stamp(START_US + 7998 * STEP_US)}", ["t7998", "t7999"]),
        ("traces --since +7998s", ["t7998", "t7999"]),
    ],
)
def test_a_lookup_decodes_a_small_part(cli, state, monkeypatch, command, found):
    decoded, decode = [], reader.request_from_json
    monkeypatch.setattr(reader, "request_from_json", lambda fields: decoded.append(1) or decode(fields))

    assert [each["trace_id"] for each in cli.json(*command.split(), *state)] == found
    assert len(found) <= len(decoded) < ROWS / 4


def test_following_goes_on_after_the_store_has_begun_anew(tmp_path):
    fill(tmp_path, [row(number) for number in range(5)])
    new_rows = NewRows(reader.StoreReader(tmp_path))
    for path in tmp_path.glob("kvwatch.db*"):
        path.unlink()
    fill(tmp_path, [row(8), row(9)])

    assert [request.trace_id for _, request in new_rows] == ["t8", "t9"]
    assert list(new_rows) == []
