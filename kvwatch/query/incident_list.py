"""Incidents on standard output."""

from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from kvwatch.base.text import Text
from kvwatch.incidents.incident import Incident
from kvwatch.incidents.sentences import say
from kvwatch.offline.times import Clock
from kvwatch.query.output import styled, write_json, write_line

_NONE_FOUND: Final = Text("No incidents in {requests:,} requests.", "{requests:,} 个请求中没有发现事件。")
_NO_REQUESTS: Final = Text(
    "No requests to judge: check --since and --until, or run kvwatch check.",
    "没有可供判断的请求：请检查 --since 和 --until，或运行 kvwatch check。",
)
_NONE_KEPT: Final = Text("No incidents were kept.", "没有已保存的事件。")
_OPEN: Final = Text(" [still open]", "［仍在持续］")
_EXAMPLES: Final = Text("Traces, for kvwatch show:", "相关 trace（可用 kvwatch show 查看）：")
_INDENT: Final = "  "


def write_as_json(incidents: Sequence[Incident], clock: Clock, lang: str) -> None:
    write_json(
        _shown(each, clock).as_json(lang) | {"start": clock.show(each.start_us), "end": clock.show(each.end_us)}
        for each in incidents
    )


def write_as_text(incidents: Sequence[Incident], requests: int | None, clock: Clock, lang: str) -> None:
    """`requests` is how many were judged, if that is known."""
    if not incidents:
        nothing = _NONE_KEPT if requests is None else _NONE_FOUND if requests else _NO_REQUESTS
        write_line(say(nothing, lang, requests=requests))
    for number, incident in enumerate(incidents):
        if number:
            write_line()
        day = clock.show(incident.start_us)[:10] + " UTC" * clock.utc
        headline = f"{day} {_shown(incident, clock).summary(lang)}"
        write_line(styled(headline, "bold"), styled(say(_OPEN, lang) * incident.open, "red"))
        for sentence in incident.details(lang):
            write_line(_INDENT, sentence)
        if incident.examples:
            write_line(_INDENT, say(_EXAMPLES, lang))
        for trace_id in incident.examples:
            write_line(_INDENT * 2, trace_id)


def _shown(incident: Incident, clock: Clock) -> Incident:
    return replace(incident, start_us=clock.shown_us(incident.start_us), end_us=clock.shown_us(incident.end_us))
