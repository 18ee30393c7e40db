import pytest

from kvwatch.store.database import Database
from kvwatch.store.reader import StoreReader


@pytest.fixture
def open_database(tmp_path):
    """Starts a database in `tmp_path`, after closing the one before."""
    opened = []

    def start(keep_bytes=1_000_000, keep_s=7 * 86_400, command="run"):
        for each in opened:
            each.close()
        opened.append(Database(tmp_path, keep_s, keep_bytes))
        opened[-1].checkpoint_found = opened[-1].start(command)
        return opened[-1]

    yield start
    for each in opened:
        each.close()


@pytest.fixture
def database(open_database):
    return open_database()


@pytest.fixture
def reader(tmp_path):
    return StoreReader(tmp_path)
