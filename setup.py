"""Compiles the hot modules with mypyc where a C compiler works, and installs plain Python where not."""

import os
import shlex
import subprocess
import sys
import sysconfig
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py

HOT_MODULES = [
    "kvwatch/logs/*.py",
    "kvwatch/join/*.py",
    "kvwatch/diagnose/*.py",
    "kvwatch/metrics/counts.py",
    "kvwatch/metrics/histogram.py",
    "kvwatch/daemon/digest.py",
    "kvwatch/daemon/rereading.py",
    *[f"kvwatch/offline/{name}.py" for name in ("buckets", "clock_traces", "examiner", "splitter")],
    "kvwatch/incidents/mark.py",
    "kvwatch/incidents/tally.py",
    *[f"kvwatch/report/{name}.py" for name in ("bins", "example", "histogram", "reducer", "tally", "timeline", "top")],
    "kvwatch/cluster/ring.py",
]
FLAG_MODULE = "kvwatch/logs/build.py"
COMPILER_FLAGS = [
    # Without these two, calls between the compiled functions go through the dynamic linker.
    "-fno-semantic-interposition",
    "-fno-plt",
    # The error paths that mypyc adds make even the smallest function look too large to inline.
    "--param=max-inline-insns-auto=90",
    "--param=inline-unit-growth=100",
]


def can_compile() -> bool:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
    command = [*compiler, *COMPILER_FLAGS, "-I", sysconfig.get_path("include"), "-c", "-x", "c", "-", "-o", os.devnull]
    try:
        return subprocess.run(command, input=b"#include <Python.h>\n", capture_output=True).returncode == 0
    except OSError:
        return False


def extensions() -> list[Extension]:
    # An editable install stays plain, or edits would be hidden by stale extensions.
    building = {"bdist_wheel", "build_ext"} & set(sys.argv)
    if not building or os.environ.get("KVWATCH_PURE_PYTHON") or not can_compile():
        return []
    from mypyc.build import mypycify

    paths = [path for pattern in HOT_MODULES for path in sorted(glob(pattern)) if "__init__" not in path]
    # As a constant, the flag lets the C compiler drop the branches for plain Python.
    flagged = Path("build/compiled_flag.py")
    flagged.parent.mkdir(exist_ok=True)
    flagged.write_text(Path(FLAG_MODULE).read_text().replace("= False", "= True"))
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    options += ["--shadow-file", FLAG_MODULE, str(flagged)]
    modules = mypycify([*options, *paths], opt_level="2", debug_level="0", group_name="kvwatch.hot")
    for module in modules:
        module.extra_compile_args = [*module.extra_compile_args, *COMPILER_FLAGS]
    return modules


class BuildWithTemplates(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            target = Path(self.build_lib, "kvwatch/report/templates")
            compiling = f"from kvwatch.report.markup import compile_templates; compile_templates({str(target)!r})"
            subprocess.run([sys.executable, "-B", "-c", compiling], check=True)


setup(ext_modules=extensions(), cmdclass={"build_py": BuildWithTemplates})
