"""`worker`: prints what a worker was doing at a moment."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Final

from kvwatch.base import formats
from kvwatch.base.units import duration_text
from kvwatch.logs.event import readable
from kvwatch.logs.resources import ResourceSample
from kvwatch.offline.times import TimeZones
from kvwatch.query import columns
from kvwatch.query.change_list import change_as_json, write_changes
from kvwatch.query.columns import Column
from kvwatch.query.listing import pods_text
from kvwatch.query.output import Form, write_json, write_rows
from kvwatch.query.presence import LEAST_SILENCE_US
from kvwatch.query.show import write_record
from kvwatch.query.terminal import write_text
from kvwatch.query.worker_moment import InFlight, WorkerMoment

_MAX_ROWS: Final = 12
_MAX_RECORD_CHARS: Final = 230
_IN_FLIGHT_COLUMNS: Final = (
    columns.number("FOR MS"), columns.number("TOOK"), Column("ROLE"), Column("OP", least=8), Column("RESULT", spare=2),
    Column("NOW IN"), columns.pods("POD", spare=1), Column("TRACE ID", least=9), columns.name("CLIENT", spare=3),
)  # fmt: skip


class MomentPrinter:
    """Prints a worker's moment for people, as JSON, or its work in flight as CSV."""

    def __init__(self, moment: WorkerMoment, zones: TimeZones) -> None:
        self._moment = moment
        self._silences = moment.presence.silences(moment.end_of_logs_us)
        self._warnings = sorted(moment.warnings.values(), key=lambda kind: (-kind.count, kind.sample))
        self._zones = zones

    def write(self, form: Form, everything: bool) -> None:
        moment = self._moment
        if form is Form.JSON:
            write_json(self._objects())
        elif form is Form.CSV:
            write_rows(form, InFlight._fields, (each._asdict() for each in moment.oldest_in_flight()))
        else:
            most = None if everything else _MAX_ROWS
            address = moment.directory.address(moment.pod)
            worker = f"{moment.pod} ({address})" if address else moment.pod
            write_text(f"{worker} at {self._zones.show(moment.at_us)}", "bold")
            for name, texts in (("process", self._life()), ("silent", self._quiet()), ("resources", self._resources())):
                for number, text in enumerate(texts):
                    write_text(text, lead=f"  {'' if number else name:11}")
            if moment.changes:
                write_text()
                write_text("Changes from an hour before to ten minutes after", "bold")
                write_changes(moment.changes, self._zones, "en", most)
            self._write_in_flight(most)
            self._write_warnings(most)

    def _objects(self) -> Iterator[dict[str, Any]]:
        moment, show = self._moment, self._zones.show
        yield {
            "kind": "summary",
            "pod": moment.pod,
            "address": moment.directory.address(moment.pod) or None,
            "time": show(moment.at_us),
            "in_flight_count": moment.in_flight_count,
            "kept_only": moment.kept_only,
        }
        for pid, life in moment.presence.processes():
            times = {"first": show(life.first_us), "last": show(life.last_us)}
            yield {"kind": "process", "pid": pid, **times, "started": life.started, "stopped": life.stopped}
        yield from ({"kind": "in_flight", **each._asdict()} for each in moment.oldest_in_flight())
        for first_us, last_us in self._silences:
            yield {"kind": "silence", "first": show(first_us), "last": None if last_us is None else show(last_us)}
        for sample in moment.resources:
            memory = {"memory_used_bytes": sample.memory_used_bytes, "memory_limit_bytes": sample.memory_limit_bytes}
            pools = {name: pool._asdict() for name, pool in sample.pools.items()}
            yield {"kind": "resources", "time": show(sample.at_us), **memory, "pools": pools}
        yield from ({"kind": "change", **change_as_json(each, self._zones, "en")} for each in moment.changes)
        for kind in self._warnings:
            yield {"kind": "warning", "count": kind.count, "time": show(kind.at_us), "text": readable(kind.sample)}

    def _relative(self, at_us: int) -> str:
        return f"{(at_us - self._moment.at_us) / 1e6:+z.3f} s"

    def _life(self) -> Iterator[str]:
        lives = self._moment.presence.processes()
        if not lives:
            yield "not known: the input has no log of this pod up to that time"
            return
        (pid, life), earlier = lives[0], [each for _, each in lives[1:] if each.last_us <= lives[0][1].first_us]
        since = self._zones.show_second(life.first_us)
        if earlier:
            how = "was stopped" if earlier[0].stopped else "wrote its last record"
            until = self._zones.show_second(earlier[0].last_us)
            yield f"pid {pid}, restarted at {since}; the one before {how} at {until}"
        else:
            yield f"pid {pid}, {'started' if life.started else 'no restart since its logs begin'} at {since}"
        if life.stopped and life.last_us <= self._moment.at_us:
            yield f"it was stopped in good order at {self._zones.show_second(life.last_us)}"

    def _quiet(self) -> Iterator[str]:
        for first_us, last_us in self._silences:
            if last_us is None:
                yield f"from {self._relative(first_us)} to the end of the logs"
            else:
                now = ", which includes this moment" if first_us <= self._moment.at_us <= last_us else ""
                yield f"for {(last_us - first_us) / 1e6:.3f} s from {self._relative(first_us)}{now}"
        if not self._silences and self._moment.presence:
            yield f"never for {duration_text(LEAST_SILENCE_US)} within {duration_text(self._moment.around_us)}"

    def _resources(self) -> Iterator[str]:
        for sample in self._moment.resources:
            yield f"at {self._relative(sample.at_us)}: {_sample_text(sample)}"
        if not self._moment.resources:
            yield "not known: the input has no resource.log of this pod"

    def _write_in_flight(self, most: int | None) -> None:
        moment, found = self._moment, self._moment.oldest_in_flight()
        phases = Counter(each.phase for each in found if each.phase)
        mostly = "; " + ", ".join(f"{count} in {phase}" for phase, count in phases.most_common(3)) if phases else ""
        write_text()
        among = " among the kept requests" if moment.kept_only else ""
        write_text(f"In flight{among}: {moment.in_flight_count or 'nothing'}{mostly}", "bold")
        rows = [
            [
                *(formats.ms(-each.start_us), formats.ms(each.took_us), each.role, each.op, each.outcome),
                *(each.phase, pods_text(each.owners, each.uncertain) or None, each.trace_id, each.client),
            ]
            for each in found[:most]
        ]
        if rows:
            columns.write_table(_IN_FLIGHT_COLUMNS, rows)
        if len(rows) < moment.in_flight_count:
            write_text(f"The {len(rows):,} oldest are shown." + (" --all shows more." if most else ""), "dim")

    def _write_warnings(self, most: int | None) -> None:
        if not self._moment.presence:
            return
        write_text()
        total = sum(kind.count for kind in self._warnings)
        write_text(f"Warnings and errors within {duration_text(self._moment.around_us)}: {total or 'none'}", "bold")
        for kind in self._warnings[:most]:
            text = kind.sample.partition("\n")[0]
            if most is not None and len(text) > _MAX_RECORD_CHARS:
                text = text[:_MAX_RECORD_CHARS] + " ..."
            write_record(text, f"{kind.count:>6}x {self._relative(kind.at_us):>10}  ")
        if self._warnings:
            write_text(
                "Of each kind, the one nearest to the moment is shown." + (" --all shows more." if most else ""), "dim"
            )


def _sample_text(sample: ResourceSample) -> str:
    parts = [f"shared memory {formats.size(sample.memory_used_bytes)} of {formats.size(sample.memory_limit_bytes)}"]
    parts += [
        f"{name} pool {formats.percent(pool.busy_ratio, 0)} busy"
        + (f" with {pool.waiting} waiting" if pool.waiting else "")
        for name, pool in sample.pools.items()
        if pool.busy_ratio >= 0.01 or pool.waiting > 1  # an idle pool has a task waiting now and then
    ]
    return ", ".join(parts)
