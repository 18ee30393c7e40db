"""SHIM: until the joiner's finisher takes a `Diagnoser`."""

from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.join.open_trace import OpenTrace


class Digest:  # SHIM
    def __init__(self, diagnoser: Diagnoser) -> None:
        self._diagnoser = diagnoser

    def diagnose(self, trace: OpenTrace) -> Diagnosis:
        return self._diagnoser.diagnose(trace.events, trace.truncated, trace.claimed)
