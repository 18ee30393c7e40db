"""An incident, as programs and people see it."""

from collections.abc import Callable
from typing import Any, Final

import msgspec

from kvwatch.base.stamps import SECOND_US, format_stamp, parse_stamp
from kvwatch.changes.change import Change, fields_of_json, shifted
from kvwatch.diagnose.phases import UNOBSERVED
from kvwatch.incidents import sentences, symptoms
from kvwatch.incidents.causes import Cause, CauseEvidence
from kvwatch.incidents.episodes import Basis, Episode, Subject, subject_of
from kvwatch.incidents.loads import LoadShift, Writer
from kvwatch.incidents.resource_changes import ResourceChange
from kvwatch.incidents.seconds import ranked
from kvwatch.incidents.symptoms import FAILED, LEVELS_MS
from kvwatch.incidents.totals import IncidentTotals

# These kinds serve the verdict and the cause only.
_UNTOLD: Final = (
    symptoms.TIMED_OUT, symptoms.RESENT, symptoms.UNCERTAIN, symptoms.TOLERABLE, symptoms.VALUE_LOST,
    symptoms.LINK_LEFT_OUT, symptoms.PEER_LEFT_OUT,
)  # fmt: skip
_MIN_PILE: Final = 3
_PILE_SHARE: Final = 0.25
_STATUSES_SHOWN: Final = 3


class IncidentFinding(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that several of an incident's requests have in common, such as a status or a deadline."""

    kind: str
    requests: int
    deadline_us: int | None = None
    status: int | None = None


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


def incident_of(key: str, episode: Episode, totals: IncidentTotals, resources: list[ResourceChange]) -> Incident:
    culprit = episode.party[0] if len(episode.party) == 1 else None
    (leader, leader_requests), (_, runner_up), *_ = *ranked(totals.rivals), (None, 0), (None, 0)
    return Incident(
        key=key,
        start_us=episode.first_s * SECOND_US,
        end_us=(episode.last_s + 1) * SECOND_US,
        open=True,
        phase=ranked(totals.phases)[0][0] if totals.phases else UNOBSERVED,
        culprit=culprit,
        suspects=list(episode.party),
        role=totals.role if culprit else None,
        basis=episode.basis,
        requests=totals.requests,
        slow_requests=totals.slow,
        over_us=LEVELS_MS[totals.level] * 1000 if totals.milder and totals.level < FAILED else None,
        failed_requests=totals.failed,
        usual_requests=round(totals.usual),
        suspected_requests=totals.suspected,
        runner_up_requests=leader_requests,
        leader=None if episode.party else leader,
        lead_requests=0 if episode.party else leader_requests - runner_up,
        senders=len(totals.senders),
        clients=len(totals.clients),
        examples=list(dict.fromkeys(trace_id for _, _, trace_id in totals.examples)),
        findings=_findings(totals),
        resources=resources,
    )


def _findings(totals: IncidentTotals) -> list[IncidentFinding]:
    found = [IncidentFinding("status", count, status=status) for status, count in ranked(totals.statuses) if status]
    found = found[:_STATUSES_SHOWN]
    # Inner calls give up shortly before the caller's deadline, so of several piles the latest is the one.
    enough = max(_MIN_PILE, _PILE_SHARE * totals.findings.get(symptoms.TIMED_OUT, 0))
    piles = [deadline_us for deadline_us, count in totals.deadlines_us.items() if count >= enough]
    if piles:
        found.append(IncidentFinding("deadline", totals.deadlines_us[max(piles)], deadline_us=max(piles)))
    return found + [IncidentFinding(kind, count) for kind, count in ranked(totals.findings) if kind not in _UNTOLD]
