import pytest

from support.engine import requests_in
from support.offline import RECORD, in_order, use_children
from support.samples import RECORDINGS, log_files, read


@pytest.fixture
def forked(monkeypatch):
    use_children(monkeypatch)


@pytest.fixture(scope="session")
def clean():
    """A second of `stall` in which a worker is paused, so that it has errors and records of several lines."""
    files = {}
    for path in log_files(RECORDINGS / "stall"):
        records = RECORD.split(read(path))
        name = str(path.relative_to(RECORDINGS / "stall").with_suffix(""))
        files[name] = b"".join(each for each in records if b"05:58:14.5" <= each[11:21] < b"05:58:15.9")
    return files


@pytest.fixture(scope="session")
def expected(clean):
    requests = in_order(each.as_json() for each in requests_in(data.decode("latin-1") for data in clean.values()))
    assert len(requests) > 40
    assert {"ok", "error"} <= {each["outcome"] for each in requests}
    assert any(b"\nLine of code" in data for data in clean.values())
    return requests
