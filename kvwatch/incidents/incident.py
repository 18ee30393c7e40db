"""An incident, as programs and people see it."""

from collections.abc import Callable
from typing import Any

import msgspec

from kvwatch.base.stamps import format_stamp, parse_stamp
from kvwatch.changes.change import Change, fields_of_json, shifted
from kvwatch.incidents import sentences
from kvwatch.incidents.causes import Cause, Sign
from kvwatch.incidents.episodes import Basis, Subject, subject_of
from kvwatch.incidents.loads import LoadShift, Writer
from kvwatch.incidents.resource_changes import ResourceChange


class IncidentFinding(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that several of an incident's requests have in common, such as a status or a deadline."""

    kind: str
    requests: int
    deadline_us: int | None = None
    status: int | None = None


class CauseEvidence(msgspec.Struct, frozen=True, omit_defaults=True):
    """What shows an incident's cause: how many of its requests do, or by how much resource.log was late."""

    kind: Sign
    requests: int | None = None
    late_us: int | None = None


class Incident(msgspec.Struct, frozen=True, kw_only=True):
    """A stretch of time in which requests went bad. The fields are public JSON: add to them, but change none.

    Times are whole seconds on the clock that most nodes share, and the end is exclusive.
    """

    key: str  # stays the same while the incident is open
    start_us: int
    end_us: int
    open: bool
    phase: str
    culprit: str | None
    suspects: list[str]  # the culprit, both ends of a link, or nobody
    role: str | None
    basis: Basis
    requests: int
    slow_requests: int  # failed, or slow and at least `over_us` long; not those of another incident's suspects
    over_us: int | None  # None if every slow request counts, or only failed ones do
    failed_requests: int
    usual_requests: int  # how many of them the baseline would have given
    suspected_requests: int
    runner_up_requests: int  # the most that suspect any one party without the named one
    senders: int  # of explicit transport failures towards the culprit
    clients: int
    examples: list[str]
    findings: list[IncidentFinding]
    resources: list[ResourceChange]
    cause: Cause | None = None
    cause_evidence: CauseEvidence | None = None
    has_baseline: bool = True  # False if the logs hold too little calm time before it; `usual_requests` is then assumed
    leader: str | None = None  # if nobody is named: the most suspected node, and how many requests it is ahead by
    lead_requests: int = 0
    changes: list[Change] = []  # just before and during it
    load: LoadShift | None = None
    writers: list[Writer] = []  # with the cause `memory`
    rollout_workers: int = 0  # if it is part of a rolling restart: how many had been stopped by its end

    @property
    def subject(self) -> Subject:
        return subject_of(self.suspects, self.basis)

    def shifted(self, shift_us: Callable[[int], int]) -> "Incident":
        """With its times on another clock."""
        start_us, end_us, changes = shift_us(self.start_us), shift_us(self.end_us), shifted(self.changes, shift_us)
        return msgspec.structs.replace(self, start_us=start_us, end_us=end_us, changes=changes)

    def summary(self, lang: str = "en") -> str:
        return sentences.summary(self, lang)

    def details(self, lang: str = "en") -> list[str]:
        return sentences.details(self, lang)

    def what_to_do(self, lang: str = "en") -> str:
        return sentences.what_to_do(self, lang)

    def as_json(self, lang: str = "en") -> dict[str, Any]:
        fields = msgspec.to_builtins(self)
        times = {"start": format_stamp(fields.pop("start_us")), "end": format_stamp(fields.pop("end_us"))}
        fields["changes"] = [each.as_json(lang) for each in self.changes]
        return {**times, "summary": self.summary(lang), **fields, "details": self.details(lang)}


def incident_from_json(fields: dict[str, Any]) -> Incident:
    """Raises ValueError if the fields are not an incident's."""
    try:
        times = {"start_us": parse_stamp(fields["start"]), "end_us": parse_stamp(fields["end"])}
        changes = [fields_of_json(each) for each in fields.get("changes", [])]
        return msgspec.convert(fields | times | {"changes": changes}, Incident)
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise ValueError(f"not an incident: {error}") from None
