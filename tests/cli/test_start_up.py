"""What a command does not load. Each of these takes a large part of a start."""

import subprocess
import sys

import pytest


def loaded_by(code):
    program = f"import sys; {code}; print(*[name for name, module in sys.modules.items() if module])"
    return set(
        subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, check=True).stdout.decode().split()
    )


def test_the_command_line_loads_no_engine():
    assert not loaded_by("import kvwatch.cli.main") & {"asyncio", "jinja2", "structlog", "kvwatch.logs.parser"}


@pytest.mark.parametrize(("library", "unused"), [("structlog", "rich"), ("nats", "aiohttp")])
def test_a_library_comes_without_its_optional_part_which_stays_importable(library, unused):
    loading = f"from kvwatch.cli.libraries import load; load({library!r})"

    assert loaded_by(loading) & {library, unused} == {library}
    assert unused in loaded_by(f"{loading}; import {unused}")
