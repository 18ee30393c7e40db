"""Compiles the hot modules with mypyc where a C compiler works, and installs plain Python where not."""

import os
import shlex
import subprocess
import sys
import sysconfig
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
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
# Without these two, calls between the compiled functions go through the dynamic linker.
COMPILER_FLAGS = ["-fno-semantic-interposition", "-fno-plt"]
# gcc builds the library twice: once to record which branches a rehearsal takes, and once to favour those.
RECORDING_FLAGS = ["-fprofile-arcs"]
FAVOURING_FLAGS = ["-fprofile-use", "-fprofile-correction", "-fno-profile-values", "-fno-vpt"]
# The error paths that mypyc adds make even the smallest function look too large to inline.
INLINING_FLAGS = ["--param=max-inline-insns-auto=90", "--param=inline-unit-growth=100"]
REHEARSAL = "from kvwatch.demo.rehearsal import rehearse; rehearse()"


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


class BuildWithProfile(build_ext):
    def build_extensions(self) -> None:
        library = self.extensions[0]  # it holds all the code; the others only load it
        if not can_compile("-Werror", "-fPIC", "-fprofile-correction", *RECORDING_FLAGS):
            super().build_extensions()
            return
        self.force = True
        flags = library.extra_compile_args
        for stale in Path(self.build_temp).rglob("*.gcda"):
            stale.unlink()
        library.extra_compile_args, library.extra_link_args = [*flags, *RECORDING_FLAGS], RECORDING_FLAGS
        super().build_extensions()
        rehearsed = subprocess.run([sys.executable, "-B", "-c", REHEARSAL], cwd=self.build_lib).returncode == 0
        if not rehearsed:  # as when building for another kind of machine
            self.warn("the rehearsal failed, so the build will be a little slower")
        library.extra_compile_args = [*flags, *INLINING_FLAGS, *(FAVOURING_FLAGS if rehearsed else [])]
        library.extra_link_args = []
        self.build_extension(library)


class BuildWithTemplates(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            target = Path(self.build_lib, "kvwatch/report/templates")
            compiling = f"from kvwatch.report.markup import compile_templates; compile_templates({str(target)!r})"
            subprocess.run([sys.executable, "-B", "-c", compiling], check=True)


setup(ext_modules=extensions(), cmdclass={"build_py": BuildWithTemplates, "build_ext": BuildWithProfile})
