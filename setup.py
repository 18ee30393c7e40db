"""Compiles the hot modules with mypyc where a C compiler works, and installs plain Python where not."""

import os
import shlex
import subprocess
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

HOT_MODULES = [
    "kvwatch/logs/*.py",
    "kvwatch/join/*.py",
    "kvwatch/diagnose/*.py",
    "kvwatch/metrics/counts.py",
    "kvwatch/metrics/histogram.py",
    "kvwatch/daemon/digest.py",
    "kvwatch/daemon/rereading.py",
    *[f"kvwatch/offline/{name}.py" for name in ("clock_traces", "examiner", "splitter")],
    "kvwatch/incidents/mark.py",
    "kvwatch/incidents/tally.py",
    *[f"kvwatch/report/{name}.py" for name in ("bins", "example", "histogram", "tally", "timeline", "top")],
    "kvwatch/cluster/ring.py",
]
COMPILER_FLAGS = [
    # Without these two, calls between the compiled functions go through the dynamic linker.
    "-fno-semantic-interposition",
    "-fno-plt",
    # The error paths that mypyc adds make even the smallest function look too large to inline.
    "--param=max-inline-insns-auto=120",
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
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    modules = mypycify([*options, *paths], opt_level="3", debug_level="0", group_name="kvwatch.hot")
    for module in modules:
        module.extra_compile_args = [*module.extra_compile_args, *COMPILER_FLAGS]
    return modules


setup(ext_modules=extensions())
