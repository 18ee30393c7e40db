"""`check`: what was found, understood and missing."""

from collections.abc import Iterator
from typing import Any, Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.base.text import Text
from kvwatch.logs.operations import SDK, WORKER
from kvwatch.offline.findings import NOTABLE_OFFSET_US, findings, gaps, offset_text
from kvwatch.offline.survey import FileFacts, Survey
from kvwatch.offline.times import TimeZones
from kvwatch.query import output
from kvwatch.query.output import Form, styled, write_line

_ALL_THERE: Final = Text("Nothing seems to be missing.", "未发现缺失。")
_MAX_ROWS: Final = 40


class SurveyPrinter:
    """Prints a survey: the files, the pods, the silences, a summary, and the findings with their advice."""

    def __init__(self, survey: Survey, zones: TimeZones, lang: str) -> None:
        self._survey = survey
        self._zones = zones
        self._lang = lang

    def write(self, form: Form, everything: bool) -> None:
        if form is Form.JSON:
            sections = {
                "summary": [self._summary()],
                "file": map(self._file, self._survey.files),
                "pod": self._pods(),
                "gap": self._gaps(),
                "finding": self._findings(),
            }
            output.write_json({"kind": kind} | each for kind, objects in sections.items() for each in objects)
        elif form is Form.CSV:
            columns = list(self._file(FileFacts("")))
            output.write_csv(columns, (list(self._file(file).values()) for file in self._survey.files))
        else:
            self._write_page(None if everything else _MAX_ROWS)

    def _time(self, at_us: int | None) -> str | None:
        return None if at_us is None else self._zones.show_second(at_us)

    def _summary(self) -> dict[str, Any]:
        survey = self._survey
        from_sdk = survey.requests[SDK]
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
            "understood": round(1 - not_understood / (survey.records + survey.unframed), 6),
            "sdk_requests": from_sdk,
            "worker_requests": survey.requests[WORKER],
            "join_rate": round(survey.joined / from_sdk, 6) if from_sdk else None,
            "remainder_share": round(survey.remainder_us / survey.total_us, 6) if survey.total_us else None,
            "sampling": bool(survey.sampling),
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

    def _findings(self) -> Iterator[dict[str, Any]]:
        for code, text, advice in findings(self._survey):
            yield {"code": code, "text": text.say(self._lang), "advice": advice.say(self._lang)}

    def _write_page(self, most: int | None) -> None:
        files = sorted(self._survey.files, key=lambda file: (not file.problem, not file.roles))
        file_rows = [
            [
                *(file["path"], "+".join(file["roles"]) or None, file["records"], output.size_text(file["size_bytes"])),
                *(file["first"], file["last"], styled(file["problem"] or "", "red")),
            ]
            for file in map(self._file, files)
        ]
        _write_section(["FILE", "ROLE", "RECORDS", "SIZE", "FIRST", "LAST", ""], file_rows, most, (2, 3))
        pod_rows = [
            [
                *(pod["pod"], pod["address"], "+".join(pod["roles"]), pod["first"], pod["last"]),
                _offset_cell(pod["clock_offset_us"]),
                "" if pod["sampled_share"] is None else f"{pod['sampled_share']:.0%} sampled in",
            ]
            for pod in self._pods()
        ]
        _write_section(["POD", "ADDRESS", "LOGS", "FIRST", "LAST", "CLOCK", ""], pod_rows, most, (5,))
        _write_section(["SILENT POD", "LOG", "FROM", "TO"], [list(gap.values()) for gap in self._gaps()], most, ())
        self._write_summary()
        found = list(self._findings())
        for finding in found:
            write_line(styled("! ", "yellow"), finding["text"])
            write_line("  ", finding["advice"])
        if not found:
            write_line(styled(_ALL_THERE.say(self._lang), "green"))

    def _write_summary(self) -> None:
        summary = self._summary()
        joined, size = summary["join_rate"], output.size_text(summary["size_bytes"])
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
                write_line(styled(f"{name:12}", "bold"), text)
        for name, sample in sorted(self._survey.changed_samples.items()):
            write_line(styled(f"{'Not parsed':12}", "bold"), f"{name}: {sample}")
        write_line()


def _percent(share: float) -> str:
    """Never rounded up to the whole."""
    return "100%" if share == 1 else f"{min(share, 0.9999):.2%}"


def _offset_cell(offset_us: int | None) -> str | None:
    if offset_us is None:
        return None
    return styled(offset_text(offset_us), "yellow" if abs(offset_us) >= NOTABLE_OFFSET_US else "")


def _write_section(headings: list[str], rows: list[list[Any]], most: int | None, right: tuple[int, ...]) -> None:
    if rows:
        output.write_table(headings, rows[:most], right)
        if most is not None and len(rows) > most:
            write_line(styled(f"... {len(rows) - most:,} more; --all lists them", "dim"))
        write_line()
