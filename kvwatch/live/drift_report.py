"""Tells the user about drift: lines that look like timings, and operations, which kvwatch does not understand."""

from typing import Final

import structlog

from kvwatch.logs.operations import SDK
from kvwatch.logs.parser import Parser
from kvwatch.offline.survey import Survey

_ADVICE: Final = "upgrade kvwatch, or describe the wording in a [[message]] table; `kvwatch check` tries it out"


class DriftReport:
    """Turns what one parser has counted into warnings in the service's own log, and into findings for a page."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._logged: set[str] = set()

    def log_new_kinds(self) -> None:
        """Logs each kind once, with a sample."""
        samples = self._parser.changed_samples
        for kind in sorted(samples.keys() - self._logged):
            self._logged.add(kind)
            structlog.get_logger().warning(
                "message_changed", shape=kind, sample=samples[kind], effect="timing unused", advice=_ADVICE
            )

    def survey(self) -> Survey:
        """What has been counted so far, in the form that pages take their findings from."""
        changed, samples = dict(self._parser.changed), dict(self._parser.changed_samples)
        # One joined request keeps the findings from saying that logs are missing: this parser cannot know.
        return Survey(requests={SDK: 1}, joined=1, changed=changed, changed_samples=samples)
