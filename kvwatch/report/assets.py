"""The chart library's script, taken from plotly's wheel without importing plotly."""

import zlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Final

from kvwatch.base.errors import KvwatchError

_HEAD_BYTES: Final = 4096  # its banner names the version


@cache
def script_path() -> Path:
    package = find_spec("plotly")
    path = Path(package.origin).parent / "package_data" / "plotly.min.js" if package and package.origin else None
    if path is None or not path.is_file():
        raise KvwatchError("the charts need the plotly package: pip install plotly")
    return path


@cache
def script_name() -> str:
    """Differs between versions, so that browsers may cache it for good and old snapshots keep their own."""
    with script_path().open("rb") as script:
        return f"kvwatch-{zlib.crc32(script.read(_HEAD_BYTES), script_path().stat().st_size):08x}.js"
