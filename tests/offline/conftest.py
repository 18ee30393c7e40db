import pytest

from kvwatch.offline import analyse, pool


@pytest.fixture
def forked(monkeypatch):
    """Three workers, however small the input and the machine."""
    monkeypatch.setattr(pool, "worker_count", lambda budget: 3)
    monkeypatch.setattr(analyse, "_WORTH_A_WORKER_BYTES", 1)
