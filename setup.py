"""Compiles the hot modules with mypyc where a C compiler works, and installs plain Python where not."""

import os
from glob import glob

from setuptools import Extension, setup

HOT_MODULES = [
    "kvwatch/logs/*.py",
    "kvwatch/join/*.py",
    "kvwatch/diagnose/*.py",
    *[f"kvwatch/report/{name}.py" for name in ("example", "histogram", "tally", "timeline", "top")],
    "kvwatch/offline/splitter.py",
    "kvwatch/offline/examiner.py",
    "kvwatch/incidents/tally.py",
]


def extensions() -> list[Extension]:
    if os.environ.get("KVWATCH_PURE_PYTHON"):
        return []
    from mypyc.build import mypycify

    paths = [path for pattern in HOT_MODULES for path in sorted(glob(pattern)) if "__init__" not in path]
    return mypycify(["--config-file=", *paths], opt_level="2", debug_level="0", group_name="kvwatch.hot")


setup(ext_modules=extensions())
