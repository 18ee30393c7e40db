"""An incident: its facts, in words and as JSON."""

from typing import Any

import msgspec

from kvwatch.base.stamps import format_stamp, parse_stamp
from kvwatch.incidents import sentences
from kvwatch.incidents.facts import Facts


class Incident(Facts, frozen=True):
    def summary(self, lang: str = "en") -> str:
        return sentences.summary(self, lang)

    def details(self, lang: str = "en") -> list[str]:
        return sentences.details(self, lang)

    def as_json(self, lang: str = "en") -> dict[str, Any]:
        fields = msgspec.to_builtins(self)
        times = {"start": format_stamp(fields.pop("start_us")), "end": format_stamp(fields.pop("end_us"))}
        return {**times, "summary": self.summary(lang), **fields, "details": self.details(lang)}


def incident_from_json(fields: dict[str, Any]) -> Incident:
    """Raises ValueError if the fields are not an incident's."""
    try:
        times = {"start_us": parse_stamp(fields["start"]), "end_us": parse_stamp(fields["end"])}
        return msgspec.convert(fields | times, Incident)
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise ValueError(f"not an incident: {error}") from None
