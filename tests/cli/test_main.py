import re
import subprocess
import sys

from kvwatch.cli import main
from kvwatch.query import figures
from support.offline import sdk_get


def test_help_loads_none_of_the_libraries_that_only_running_commands_need():
    program = "import sys, kvwatch.cli.main; print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True, check=True).stdout

    assert not set(loaded.split()) & {"aiohttp", "asyncio", "jinja2", "rich", "structlog", "kvwatch.offline.analyse"}


def test_an_internal_error_is_one_line_that_says_where_it_happened(tmp_path, capsys, monkeypatch):
    (tmp_path / "log").write_text(sdk_get(1, "a"))
    monkeypatch.setattr(figures, "PERCENTILES", None)

    assert main.run(["stats", str(tmp_path / "log")]) == 1

    (line,) = capsys.readouterr().err.splitlines()
    assert re.match(r"kvwatch: internal error: AttributeError.* at query/figures.py:\d+ in _row, called from ", line)
