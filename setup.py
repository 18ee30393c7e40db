"""Compiles the hot modules with mypyc where a C compiler works, and installs plain Python where not."""

import os
import shlex
import subprocess
import sys
import sysconfig
from glob import glob
from pathlib import Path

from setuptools import Extension, setup

HOT_MODULES = [
    "kvwatch/base/stamps.py",
    "kvwatch/fast/*.py",
    "kvwatch/logs/*.py",
    "kvwatch/diagnose/*.py",
    "kvwatch/join/*.py",
    "kvwatch/offline/clock_traces.py",
    "kvwatch/offline/examiner.py",
    "kvwatch/offline/focus.py",
    "kvwatch/offline/keys.py",
    "kvwatch/offline/pieces.py",
    "kvwatch/offline/splitter.py",
    "kvwatch/incidents/second_counts.py",
    "kvwatch/incidents/symptoms.py",
    "kvwatch/metrics/counts.py",
    "kvwatch/metrics/histogram.py",
    "kvwatch/stats/distribution.py",
    "kvwatch/stats/time_covered.py",
    "kvwatch/stats/sums.py",
    "kvwatch/stats/tally.py",
    "kvwatch/store/admission.py",
    "kvwatch/report/batch_keys.py",
    "kvwatch/report/dots.py",
    "kvwatch/report/examples.py",
    "kvwatch/report/pairs.py",
    "kvwatch/report/report_stats.py",
    "kvwatch/report/timeline.py",
    "kvwatch/live/diagnosing.py",
    "kvwatch/live/rereading.py",
    "kvwatch/cluster/agent/line_index.py",
]
# These only fill tables, once. Compiling them takes long and makes nothing quicker.
TABLE_MODULES = {"kvwatch/logs/messages.py", "kvwatch/logs/background_messages.py"}
FLAG_MODULE = "kvwatch/fast/build.py"
# Without these two, calls between the compiled functions go through the dynamic linker.
COMPILER_FLAGS = ["-fno-semantic-interposition", "-fno-plt"]
# The error paths that mypyc adds make even an addition look too large for gcc to inline. Other compilers ignore these.
COMPILER_FLAGS += ["--param=early-inlining-insns=40", "--param=max-inline-insns-auto=90"]
# On so large a file, this one warning takes a quarter of the build.
COMPILER_FLAGS += ["-Wno-misleading-indentation"]


def can_compile(*flags: str) -> bool:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
    command = [*compiler, *flags, "-I", sysconfig.get_path("include"), "-shared", "-x", "c", "-", "-o", os.devnull]
    try:
        return subprocess.run(command, input=b"#include <Python.h>\n", capture_output=True).returncode == 0
    except OSError:
        return False


def extensions() -> list[Extension]:
    # An editable install stays plain, or edits would be hidden by stale extensions.
    building = {"bdist_wheel", "build_ext"} & set(sys.argv)
    if not building or os.environ.get("KVWATCH_PURE_PYTHON") or not can_compile(*COMPILER_FLAGS):
        return []
    from mypyc.build import mypycify

    paths = [path for pattern in HOT_MODULES for path in sorted(glob(pattern)) if "__init__" not in path]
    paths = [path for path in paths if path not in TABLE_MODULES]
    # As a constant, the flag lets the C compiler drop the branches for plain Python.
    flagged = Path("build/compiled_flag.py")
    flagged.parent.mkdir(exist_ok=True)
    flagged.write_text(Path(FLAG_MODULE).read_text().replace("= False", "= True"))
    # The build sees no installed package, so that it is the same beside the tests and on a bare machine.
    options = ["--config-file=", "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    options += ["--shadow-file", FLAG_MODULE, str(flagged)]
    modules = mypycify([*options, *paths], opt_level="2", debug_level="0", group_name="kvwatch.hot")
    for module in modules:
        module.extra_compile_args = [*module.extra_compile_args, *COMPILER_FLAGS]
    return modules


setup(ext_modules=extensions())
