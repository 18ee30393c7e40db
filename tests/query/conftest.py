import pytest

from support.offline import Cli


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "no-state"))
    return Cli(capsys)


@pytest.fixture
def log(tmp_path):
    """Writes records to a file, and gives its path."""

    def write(*records, name="log"):
        path = tmp_path / name
        path.write_text("".join(records))
        return path

    return write
