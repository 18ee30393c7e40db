"""An incident in words, in English or Simplified Chinese. The summary names no suspect that the verdict does not."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final, NamedTuple

from kvwatch.base import formats
from kvwatch.base.text import Text, joined, listed, phrase, phrase_if_any
from kvwatch.changes.change import told_together
from kvwatch.diagnose.phases import PHASE_BY_NAME
from kvwatch.incidents import resource_changes, symptoms
from kvwatch.incidents.causes import Cause, Sign
from kvwatch.incidents.episodes import Basis
from kvwatch.incidents.resource_changes import ResourceChange
from kvwatch.logs.statuses import status_name

if TYPE_CHECKING:
    from kvwatch.incidents.incident import Incident, IncidentFinding

_SMALL_SAMPLE: Final = 10


class Brief(NamedTuple):
    """The answers for somebody who has just been woken. They stand under the suspects' names."""

    what: str
    harm: str
    why: str
    advice: str
    circumstances: str
    is_not_back: bool


def brief(incident: "Incident", lang: str) -> Brief:
    def said(*texts: Text | None) -> str:
        return joined(_capitalised(text.say(lang)) for text in texts if text).say(lang)

    is_link, what = len(incident.suspects) == 2, _what(incident)
    who = "incident.each_end" if is_link else "incident.this_node" if incident.suspects else "incident.the_worker"
    why = [
        _evidence(incident, phrase(who)) or _commonest_phase(incident),
        _new_load(incident, "incident.new_load", "incident.new_load_at"),
    ]
    if (reason := _why_nobody(incident)) and not _without_culprit(incident):
        why.append(phrase("incident.not_named", reason=reason))
    return Brief(
        said(what),
        said(*_harm(incident, phrase("incident.this_link" if is_link else "incident.this_node"))),
        said(*why) or said(what),
        what_to_do(incident, lang) or said(phrase("incident.see_traces")),
        said(*_circumstances(incident), _more_logs(incident)),
        _sign(incident) is Sign.LOG_ENDED,
    )


def summary(incident: "Incident", lang: str) -> str:
    parts = (
        phrase("incident.times", start=_time(incident.start_us), end=_time(incident.end_us)),
        _verdict(incident),
        _small_sample(incident),
        _new_load(incident, "incident.heavy", "incident.heavy_at"),
        _clients(incident),
    )
    return "".join(each.say(lang) for each in parts if each)


def details(incident: "Incident", lang: str) -> list[str]:
    advice = _advice(incident)
    texts = [
        *([phrase("incident.no_harm")] if _is_unhurt(incident) else _extent(incident, advice)),
        _evidence(incident, _suspects(incident)),
        *_circumstances(incident),
        advice,
        _more_logs(incident),
        *map(_finding, incident.findings),
        *map(_resource_change, incident.resources),
    ]
    for first, text in told_together(incident.changes):
        texts.append(phrase("incident.change", time=_time(first.at_us), change=text))
    return [each.say(lang) for each in texts if each]


def what_to_do(incident: "Incident", lang: str) -> str:
    """The advice among the details. Empty if there is none."""
    advice = _advice(incident) or _phase_advice(incident)
    return advice.say(lang) if advice else ""


def _capitalised(sentence: str) -> str:
    """Only the stand-in for a name is in lower case at the start of a sentence."""
    return re.sub(r"^(this|each|a) ", lambda word: word[0].capitalize(), sentence)


def _time(at_us: int) -> str:
    return formats.time_of_day(at_us, with_ms=False)


def _sign(incident: "Incident") -> Sign | None:
    return incident.cause_evidence.kind if incident.cause_evidence else None


def _is_unhurt(incident: "Incident") -> bool:
    return bool(incident.suspects) and not incident.suspected_requests


def _suspects(incident: "Incident") -> Text:
    return joined(incident.suspects, "joining.and")


def _what(incident: "Incident") -> Text:
    if incident.rollout_workers and incident.culprit and incident.cause is Cause.STOPPED:
        return phrase("incident.what_rollout")
    known = (phrase_if_any(f"incident.what.{name}") for name in (_sign(incident), incident.cause, incident.basis))
    return next(filter(None, known), phrase("incident.what_unknown"))


def _verdict(incident: "Incident") -> Text:
    requests, cause = _requests(incident), incident.cause
    if incident.basis is Basis.START_UP:
        return phrase("incident.start_up", requests=requests, phase=incident.phase)
    if not incident.suspects and (verdict := _without_culprit(incident)):
        return verdict
    if reason := _why_nobody(incident):
        return phrase("incident.nobody", requests=requests, phase=incident.phase, reason=reason)
    if incident.culprit and not incident.suspected_requests:
        unhurt = phrase_if_any(f"incident.unhurt.{cause}") or phrase("incident.went_down")
        return unhurt.filled(culprit=incident.culprit)
    counts = {"suspected": incident.suspected_requests, "requests": requests}
    if len(incident.suspects) == 2:
        link = phrase_if_any(f"incident.link.{cause}") or phrase("incident.link_or_ends")
        return link.filled(one=incident.suspects[0], other=incident.suspects[1], **counts)
    did = phrase(f"incident.did.{cause}") if cause else ""
    if _sign(incident) is Sign.RESTARTED:
        did = phrase("incident.did_restart")
    elif incident.basis is Basis.TRANSPORT and cause in (None, Cause.NETWORK):
        did = phrase("incident.did_not_answer", senders=incident.senders)
    role = phrase_if_any(f"incident.role.{incident.role}") or phrase("incident.several_roles")
    return phrase("incident.node", culprit=incident.culprit, did=did, role=role, **counts)


def _without_culprit(incident: "Incident") -> Text | None:
    return phrase_if_any(f"incident.without_culprit.{_sign(incident)}", requests=_requests(incident))


def _why_nobody(incident: "Incident") -> Text | None:
    return phrase_if_any(f"incident.why_nobody.{incident.basis}")


def _requests(incident: "Incident") -> Text:
    if incident.failed_requests == incident.slow_requests:
        key = "incident.failed"
    elif incident.over_us:
        key = "incident.over_or_failed" if incident.failed_requests else "incident.over"
    else:
        key = "incident.slow_or_failed" if incident.failed_requests else "incident.slow"
    return phrase(key, n=incident.slow_requests, over_ms=str((incident.over_us or 0) // 1000))


def _clients(incident: "Incident") -> Text | None:
    return phrase("incident.clients", n=incident.clients) if incident.clients else None


def _small_sample(incident: "Incident") -> Text | None:
    is_small = incident.suspects and 0 < incident.suspected_requests < _SMALL_SAMPLE
    return phrase("incident.small_sample") if is_small else None


def _more_logs(incident: "Incident") -> Text | None:
    return phrase("incident.more_logs") if incident.basis is Basis.NO_WITNESS else None


def _harm(incident: "Incident", who: Text) -> Iterator[Text]:
    if _is_unhurt(incident):
        yield phrase("incident.no_harm")
        return
    share = formats.percent(incident.slow_requests / max(1, incident.requests, incident.slow_requests))
    requests, clients = _requests(incident), _clients(incident) or ""
    yield phrase("incident.harm", requests=requests, total=incident.requests, share=share, clients=clients)
    if 0 < incident.failed_requests < incident.slow_requests:
        yield phrase("incident.harm_failed", count=incident.failed_requests)
    if incident.suspects:
        small = _small_sample(incident) or ""
        yield phrase("incident.point_at", count=incident.suspected_requests, who=who, small=small)


def _extent(incident: "Incident", advice: Text | None) -> Iterator[Text]:
    yield joined(_counts(incident))
    if incident.over_us:
        yield phrase("incident.threshold", over_ms=str(incident.over_us // 1000))
    if phase := _commonest_phase(incident):
        yield joined(filter(None, [phase, None if advice else _phase_advice(incident)]))


def _counts(incident: "Incident") -> Iterator[Text]:
    yield phrase("incident.counts", slow=incident.slow_requests, requests=incident.requests)
    if incident.basis is Basis.START_UP:
        return
    yield phrase("incident.usual" if incident.has_baseline else "incident.no_baseline", usual=incident.usual_requests)
    suspected, runner_up = incident.suspected_requests, incident.runner_up_requests
    rest = incident.slow_requests - suspected
    if incident.suspects:
        key = "incident.all_point_at" if not rest else "incident.lead" if runner_up else "incident.no_rival"
        yield phrase(key, who=_suspects(incident), suspected=suspected, rest=rest, runner_up=runner_up)
    elif incident.lead_requests:
        yield phrase("incident.leader", leader=incident.leader, runner_up=runner_up, lead=incident.lead_requests)
    elif runner_up:
        yield phrase("incident.spread", runner_up=runner_up)


def _commonest_phase(incident: "Incident") -> Text | None:
    phase = PHASE_BY_NAME.get(incident.phase)
    return phrase("incident.phase", phase=phase.name, meaning=phase.meaning) if phase else None


def _phase_advice(incident: "Incident") -> Text | None:
    phase = PHASE_BY_NAME.get(incident.phase)
    return phrase("incident.look_at", check=phase.check) if phase else None


def _advice(incident: "Incident") -> Text | None:
    """It goes before the advice for a phase, which would mislead: a paused worker shows as network time."""
    if by_sign := phrase_if_any(f"incident.advice_by_sign.{_sign(incident)}"):
        return by_sign
    if incident.basis is Basis.START_UP:
        return phrase("incident.start_up_advice")
    return phrase(f"incident.advice.{incident.cause}") if incident.cause else None


def _evidence(incident: "Incident", who: Text) -> Text | None:
    if not (evidence := incident.cause_evidence):
        return None
    late_s = (evidence.late_us or 0) // 100_000 / 10
    return phrase(f"incident.sign.{evidence.kind}", who=who, count=evidence.requests or 0, late_s=late_s)


def _new_load(incident: "Incident", of_client: str, at_worker: str) -> Text | None:
    """Takes the keys of two sentences, since a worker's logs alone do not name the client."""
    is_about_load = incident.cause in (Cause.OVERLOADED, Cause.MEMORY) or not (incident.cause or incident.suspects)
    if is_about_load and (load := incident.load) and load.pod_during:
        return phrase(at_worker if load.pod == load.worker else of_client, pod=load.pod, rate=load.pod_during.text())
    return None


def _circumstances(incident: "Incident") -> Iterator[Text]:
    if incident.rollout_workers:
        yield phrase("incident.rollout", count=incident.rollout_workers)
    if incident.cause is Cause.MEMORY:
        writers = [f"{each.client} ({formats.size(each.written_bytes)})" for each in incident.writers]
        yield phrase("incident.writers", writers=listed(writers)) if writers else phrase("incident.no_writers")
    if (load := incident.load) and (load.rose or not (incident.suspects or incident.cause)):
        key = "incident.load_rose" if load.rose else "incident.load_steady"
        text = phrase(key, during=load.during.text(), before=load.before.text())
        yield joined([text, phrase("incident.load_spread")]) if load.rose and not load.pod else text


def _finding(finding: "IncidentFinding") -> Text | None:
    return phrase_if_any(
        f"incident.finding.{finding.kind}",
        count=finding.requests,
        status=str(finding.status),
        status_name=status_name(finding.status or 0),
        deadline_ms=(finding.deadline_us or 0) / 1000,
        storm=symptoms.STORM_ATTEMPTS,
    )


def _resource_change(change: ResourceChange) -> Text | None:
    def shown(value: float) -> int | str:
        return round(value) if change.figure == resource_changes.POOL_WAITING else formats.percent(value, 0)

    figure = phrase_if_any(f"incident.figure.{change.figure}", pool=change.pool, during=shown(change.during))
    before = "" if change.before is None else phrase("incident.before", before=shown(change.before))
    return phrase("incident.resource_change", pod=change.pod, figure=figure, before=before) if figure else None
