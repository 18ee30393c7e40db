import pytest

from support.offline import use_children


@pytest.fixture
def forked(monkeypatch):
    use_children(monkeypatch)
