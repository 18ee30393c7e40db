"""Takes the bundled recording through the compiled modules, for `setup.py` to have them optimised for such work."""

import time
from typing import Final

from kvwatch.cluster.ring import Ring
from kvwatch.daemon.digest import Digest, set_troubled_aside
from kvwatch.daemon.intake import Intake
from kvwatch.demo.player import RECORDING
from kvwatch.diagnose.request import Request
from kvwatch.metrics.counts import Counts
from kvwatch.offline.analyse import analyse
from kvwatch.report.reducer import ReportReducer

_ROUNDS: Final = 5  # so that what runs once in a process counts for little
_SLOW_US: Final = 5000
_TTL_S: Final = 60
_MEMORY_BYTES: Final = 128 << 20  # too little for forked workers, whose runs would not be recorded


def rehearse() -> None:
    for _ in range(_ROUNDS):
        read_offline()
        read_live()


def read_offline() -> int:
    """Returns the number of requests."""
    _, survey = analyse([str(RECORDING)], lambda: ReportReducer(50), slow_us=_SLOW_US, max_memory_bytes=_MEMORY_BYTES)
    return sum(survey.requests.values())


def read_live() -> int:
    """As a daemon does, on a clock that never waits. Returns the number of requests."""
    intake = Intake([str(RECORDING)], ttl_s=_TTL_S, window_bytes=_MEMORY_BYTES, from_start=True)
    digest, ring = Digest(_SLOW_US, []), Ring(_MEMORY_BYTES, _TTL_S)
    counts = Counts(digest.directory)
    troubled: list[Request] = []
    intake.on_read = lambda events: ring.add(events, 0.0)
    for second in range(0, 2 * _TTL_S, 10):
        intake.scan(second, time.time())
        while intake.step(second):
            pass
        diagnoses = digest.diagnose_all(intake.sweep(second))
        counts.add(diagnoses)
        set_troubled_aside(diagnoses, troubled)
    intake.tailer.close()
    return counts.requests()
