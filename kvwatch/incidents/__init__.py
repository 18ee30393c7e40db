"""Incidents: when it went bad, in which phase, and because of whom.

Requests are counted into a `tally`, which `timeline` puts on one clock. The `detector` slides a window over
those seconds, and asks `causes` what in it needs explaining. `live` and `offline` only feed the detector.
"""
