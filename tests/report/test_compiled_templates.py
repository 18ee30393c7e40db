"""Templates are compiled once for each installation, in a copy of the package here."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kvwatch

RENDER = "from kvwatch.report import markup; print(markup.render('warnings.html', 'en', warnings=[]))"
WITHOUT_COMPILER = f"import jinja2; del jinja2.Environment.compile; {RENDER}"


@pytest.fixture
def templates(tmp_path):
    """Only the package of the pages is copied."""
    original, package = Path(kvwatch.__file__).parent, tmp_path / "kvwatch"
    shutil.copytree(original / "report", package / "report", ignore=shutil.ignore_patterns("__pycache__"))
    for path in original.iterdir():
        if path.name not in ("report", "__pycache__"):
            (package / path.name).symlink_to(path)
    return package / "report" / "templates"


def output_of(code, templates, *options):
    environment = os.environ | {"PYTHONPATH": str(templates.parents[2]), "PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.check_output([sys.executable, "-P", *options, "-c", code], env=environment, text=True).strip()


def test_any_later_process_compiles_nothing_until_a_template_changes(templates):
    (templates / "warnings.html").write_text("{{ 1 + 1 }}")
    assert output_of(RENDER, templates) == output_of(WITHOUT_COMPILER, templates) == "2"
    assert [path.stat().st_mode & 0o777 for path in (templates / "__pycache__").iterdir()] == [0o644]

    (templates / "warnings.html").write_text("{{ 1 + 2 }}")
    assert output_of(RENDER, templates) == "3"


def test_a_page_is_made_where_nothing_may_be_written(templates):
    (templates / "warnings.html").write_text("made")
    assert output_of(RENDER, templates, "-B") == "made" and not (templates / "__pycache__").exists()

    (templates / "__pycache__").touch()
    assert output_of(RENDER, templates) == "made"
