import shutil
import subprocess
import sys
from pathlib import Path

import kvwatch
from kvwatch.report import markup

COUNT_COMPILATIONS = """
import jinja2
from kvwatch.report import markup, trace_page
compiled, compile = [], jinja2.Environment.compile
jinja2.Environment.compile = lambda *given: compiled.append(given[2]) or compile(*given)
print("a new line" in trace_page.render("id", [], "en", {}, raw_link=False), *compiled)
"""


def python(code, directory):
    return subprocess.check_output([sys.executable, "-c", code], cwd=directory, text=True)


def test_compiled_templates_are_used_until_their_source_changes(tmp_path):
    shutil.copytree(Path(kvwatch.__file__).parent, tmp_path / "kvwatch", ignore=shutil.ignore_patterns("compiled"))
    markup.compile_templates(str(tmp_path / "kvwatch/report/templates"))
    assert python(COUNT_COMPILATIONS, tmp_path) == "False\n"

    base = tmp_path / "kvwatch/report/templates/base.html"
    base.write_text(base.read_text() + "a new line")

    assert python(COUNT_COMPILATIONS, tmp_path) == "True base.html\n"
