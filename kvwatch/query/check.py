"""`check`: what was found, understood and missing."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

from kvwatch.base import formats
from kvwatch.base.stamps import SECOND_US
from kvwatch.base.text import phrase
from kvwatch.incidents.offline import Judged
from kvwatch.join.offsets import SAME_CLOCK_US
from kvwatch.logs import site_messages
from kvwatch.logs.operations import SDK, WORKER
from kvwatch.offline.findings import findings, gaps
from kvwatch.offline.survey import FileFacts, Survey
from kvwatch.offline.times import TimeZones
from kvwatch.query import columns, output
from kvwatch.query.change_list import change_as_json, write_changes
from kvwatch.query.columns import Column
from kvwatch.query.output import Form
from kvwatch.query.terminal import Styled, write_text

_MAX_ROWS: Final = 40
_FILE_COLUMNS: Final = (
    Column("FILE", least=24, keep_end=True), Column("ROLE", least=13), columns.number("RECORDS"),
    columns.number("SIZE", spare=2), columns.moment("FIRST", spare=1), columns.moment("LAST", spare=1),
    Column("", least=20),
)  # fmt: skip
_POD_COLUMNS: Final = (
    columns.name("POD"), Column("ADDRESS"), Column("LOGS", spare=1, least=18), columns.moment("FIRST", spare=2),
    columns.moment("LAST", spare=2), columns.number("CLOCK"), Column("", least=8),
)  # fmt: skip
_SITE_COLUMNS: Final = (Column("CONFIGURED MESSAGE", least=18), columns.number("RECORDS"), Column(""))
_GAP_COLUMNS: Final = (columns.name("SILENT POD"), Column("LOG"), columns.moment("FROM"), columns.moment("TO"))


class SurveyPrinter:
    """Prints a survey: the files, pods, silences and changes, a summary, and the findings with their advice."""

    def __init__(self, survey: Survey, judged: Judged, zones: TimeZones, lang: str) -> None:
        self._survey = survey
        self._judged = judged
        self._zones = zones
        self._lang = lang

    def write(self, form: Form, everything: bool) -> None:
        if form is Form.JSON:
            sections = {
                "summary": [self._summary()],
                "file": map(self._file, self._survey.files),
                "pod": self._pods(),
                "gap": self._gaps(),
                "change": (change_as_json(each, self._zones, self._lang) for each in self._judged.changes),
                "message": self._site_rows(),
                "finding": self._findings(),
            }
            output.write_json({"kind": kind} | each for kind, objects in sections.items() for each in objects)
        elif form is Form.CSV:
            output.write_rows(form, list(self._file(FileFacts(""))), map(self._file, self._survey.files))
        else:
            self._write_page(None if everything else _MAX_ROWS)

    def _time(self, at_us: int | None) -> str | None:
        return None if at_us is None else self._zones.show_second(at_us)

    def _summary(self) -> dict[str, Any]:
        survey = self._survey
        from_sdk = survey.requests[SDK]
        to_join = from_sdk - survey.unserved
        not_understood = survey.malformed + survey.torn + sum(survey.changed.values())
        return {
            "files": len(survey.files),
            "log_files": len(survey.log_files),
            "size_bytes": sum(file.size_bytes for file in survey.log_files),
            "first": self._time(survey.first_us),
            "last": self._time(survey.last_us),
            "releases": survey.releases,
            "records": survey.records,
            "duplicates": survey.duplicates,
            "recognised": survey.recognised,
            "malformed": survey.malformed,
            "torn": survey.torn,
            "stray_lines": survey.stray_lines,
            "changed_messages": survey.changed,
            "changed_samples": survey.changed_samples,
            "understood": round(1 - not_understood / (survey.records + survey.unframed), 6),
            "sdk_requests": from_sdk,
            "worker_requests": survey.requests[WORKER],
            "join_rate": round(survey.joined / to_join, 6) if to_join else None,
            "remainder_share": round(survey.remainder_us / survey.total_us, 6) if survey.total_us else None,
            "sampling": bool(survey.sampling),
            "changes": len(self._judged.changes) + self._judged.older_changes,
        }

    def _file(self, file: FileFacts) -> dict[str, Any]:
        return {
            "path": file.name,
            "size_bytes": file.size_bytes,
            "records": file.records,
            "roles": file.roles,
            "pods": sorted(file.pods),
            "first": self._time(file.first_us),
            "last": self._time(file.last_us),
            "release": file.release or None,
            "problem": file.problem or None,
        }

    def _pods(self) -> Iterator[dict[str, Any]]:
        survey = self._survey
        streams: dict[str, dict[str, list[tuple[int, int]]]] = {}
        for (pod, role), coverage in sorted(survey.coverage.items()):
            streams.setdefault(pod, {})[role] = coverage.stretches()
        for pod, roles in streams.items():
            sampled, total = survey.sampling.get(pod, (0, 0))
            yield {
                "pod": pod or None,
                "address": survey.directory.address(pod) or None,
                "roles": list(roles),
                "first": self._time(min(stretches[0][0] for stretches in roles.values()) * SECOND_US),
                "last": self._time(max(stretches[-1][1] for stretches in roles.values()) * SECOND_US),
                "clock_offset_us": survey.offsets.get(pod),
                "sampled_share": round(sampled / total, 6) if total else None,
            }

    def _gaps(self) -> Iterator[dict[str, Any]]:
        for gap in gaps(self._survey):
            times = {"first": self._time(gap.first_us), "last": self._time(gap.last_us)}
            yield {"pod": gap.pod or None, "role": gap.role, **times}

    def _site_rows(self) -> Iterator[dict[str, Any]]:
        for name in site_messages.installed():
            yield {"name": name, "records": self._survey.site_matches.get(name, 0)}

    def _findings(self) -> Iterator[dict[str, Any]]:
        for code, text, advice in findings(self._survey):
            yield {"code": code, "text": text.say(self._lang), "advice": advice.say(self._lang)}

    def _write_page(self, most: int | None) -> None:
        files = sorted(self._survey.files, key=lambda file: (not file.problem, not file.roles))
        file_rows = [
            [
                *(file["path"], "+".join(file["roles"]) or None, file["records"], formats.size(file["size_bytes"])),
                *(file["first"], file["last"], Styled(file["problem"] or "", "red")),
            ]
            for file in map(self._file, files)
        ]
        _write_section(_FILE_COLUMNS, file_rows, most)
        pod_rows = [
            [
                *(pod["pod"], pod["address"], "+".join(pod["roles"]), pod["first"], pod["last"]),
                _offset_cell(pod["clock_offset_us"]),
                "" if pod["sampled_share"] is None else f"{formats.percent(pod['sampled_share'], 0)} sampled in",
            ]
            for pod in self._pods()
        ]
        _write_section(_POD_COLUMNS, pod_rows, most)
        _write_section(_GAP_COLUMNS, [list(gap.values()) for gap in self._gaps()], most)
        if self._judged.changes:
            write_text("CHANGES", "bold")
            write_changes(self._judged.changes, self._zones, self._lang, most)
            write_text()
        site_rows = [
            [row["name"], row["records"], "" if row["records"] else Styled("matches nothing here", "yellow")]
            for row in self._site_rows()
        ]
        _write_section(_SITE_COLUMNS, site_rows, None)
        self._write_summary(most)
        found = list(self._findings())
        for finding in found:
            write_text(finding["text"], lead=Styled("! ", "yellow"))
            write_text(finding["advice"], lead="  ")
        if not found:
            write_text(phrase("finding.none").say(self._lang), "green")

    def _write_summary(self, most: int | None) -> None:
        summary = self._summary()
        joined, size = summary["join_rate"], formats.size(summary["size_bytes"])
        facts = {
            "Logs": f"{summary['log_files']:,} of {summary['files']:,} files, {size}",
            "Time": f"{summary['first']} to {summary['last']}",
            "Release": "probably " + " and ".join(summary["releases"]) if summary["releases"] else "unknown",
            "Records": f"{summary['records']:,}, of which {summary['duplicates']:,} repeat others",
            "Understood": f"{_percent(summary['understood'])}; {summary['recognised']:,} give a request, timing or tag",
            "Requests": f"{summary['sdk_requests']:,} by SDKs, {summary['worker_requests']:,} seen only by a worker",
            "Joined": None if joined is None else f"{_percent(joined)} of SDK requests have their worker's lines",
            "Sampling": "on" if summary["sampling"] else "no sign of it",
        }
        for name, text in facts.items():
            if text:
                write_text(text, lead=Styled(f"{name:12}", "bold"))
        changed = self._survey.changed
        for name in sorted(changed, key=lambda name: -changed[name])[:most]:
            sample = self._survey.changed_samples.get(name, name)
            write_text(f"{changed[name]:,} like this: {sample}", lead=Styled(f"{'Not read':12}", "bold"))
        write_text()


def _percent(share: float) -> str:
    """Never rounded up to the whole."""
    return "100%" if share == 1 else formats.percent(min(share, 0.9999), 2)


def _offset_cell(offset_us: int | None) -> Styled | None:
    if offset_us is None:
        return None
    return Styled(formats.clock_offset(offset_us), "yellow" if abs(offset_us) >= SAME_CLOCK_US else "")


def _write_section(table: Sequence[Column], rows: list[list[Any]], most: int | None) -> None:
    if rows:
        columns.write_table(table, rows[:most])
        if most is not None and len(rows) > most:
            write_text(f"... {len(rows) - most:,} more; --all lists them", "dim")
        write_text()
