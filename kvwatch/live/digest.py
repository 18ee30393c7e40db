"""SHIM: until the joiner's finisher stops naming it."""

from kvwatch.diagnose.blame import Directory


class Digest:  # SHIM
    _slow_us: int
    directory: Directory
