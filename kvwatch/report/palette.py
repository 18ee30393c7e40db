"""SHIM: use `Phase.colour` and `HOP_COLOURS`."""

from kvwatch.diagnose.phases import HOP_COLOURS, PHASES

PHASE_COLOURS = {phase.name: phase.colour for phase in PHASES} | HOP_COLOURS  # SHIM
