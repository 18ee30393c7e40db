"""The offline engine. Logs come in no order, so there is no window: two passes, each on all cores.

The first stores every record by trace id (`intake`); the second diagnoses one partition at a time
(`examiner`) and shows each request to a reducer.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Final, Protocol, Self, TypeVar

from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.request import Request
from kvwatch.logs.event import Event, readable
from kvwatch.offline import pool
from kvwatch.offline.buckets import bucket_of
from kvwatch.offline.examiner import Examiner
from kvwatch.offline.floods import Batch, batches
from kvwatch.offline.input_stats import InputStats
from kvwatch.offline.inputs import STANDARD_INPUT, Input, find_inputs
from kvwatch.offline.partitions import Partition
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.spill import Reader, SpillIndex
from kvwatch.offline.survey import FileFacts, Survey
from kvwatch.offline.times import Window

_WORTH_A_WORKER_BYTES: Final = 2 << 20
_MAX_NAMES_IN_MESSAGE: Final = 8

Progress = Callable[[str, int, int], None]  # stage, done, total; a pipe has total 0, and stage "" ends a stage


class Reducer(Protocol):
    """Sees requests in a worker, in no order, and then travels to the parent by pickle.

    It may also have `wants_detail(request) -> bool`, to get a request's bars and text whether it is slow or not.
    """

    def observe(self, request: Request) -> None: ...

    def merge(self, other: Self) -> None: ...


AnyReducer = TypeVar("AnyReducer", bound=Reducer)


def analyse(
    paths: Sequence[str],
    make_reducer: Callable[[], AnyReducer],
    *,
    slow_us: int,
    keep_text: bool = False,
    window: Window | None = None,
    max_memory_bytes: int | None = None,
    progress: Progress | None = None,
) -> tuple[AnyReducer, Survey]:
    with open_logs(paths, max_memory_bytes=max_memory_bytes, progress=progress) as logs:
        return logs.reduce(make_reducer, slow_us=slow_us, keep_text=keep_text, window=window), logs.survey


@contextmanager
def open_logs(
    paths: Sequence[str],
    *,
    max_memory_bytes: int | None = None,
    progress: Progress | None = None,
    sourced: bool = False,
) -> Iterator["Logs"]:
    """With `sourced`, a request's `source` is its key in `Logs.sources`."""
    with closing(Scratch()) as scratch:
        logs = Logs(scratch, pool.worker_count(max_memory_bytes), progress, sourced)
        logs.read(find_inputs(paths))
        if not logs.survey.records:
            raise KvwatchError(_nothing_found(paths, logs.survey.files))
        yield logs


class Logs:
    def __init__(self, scratch: Scratch, workers: int, progress: Progress | None, sourced: bool) -> None:
        self.scratch = scratch
        self.survey = Survey()
        self.sources: dict[int, str] = {}
        self._workers = workers
        self._progress: Progress = progress or (lambda stage, done, total: None)
        self._sourced = sourced
        self._intake = SpillIndex()

    def read(self, inputs: list[Input]) -> None:
        largest_first = sorted(enumerate(inputs), key=lambda item: -item[1].size_bytes)

        def work(numbers: Iterator[int], advance: pool.Advance) -> SpillIndex:
            reader = Reader(self.scratch, advance, self._sourced)
            for number in numbers:
                reader.read(*largest_first[number])
            return reader.finish()

        # An unknown size also keeps the work in this process, the only one that has standard input.
        known_bytes = 0 if any(each.is_pipe for each in inputs) else sum(each.size_bytes for each in inputs)
        for intake in self._run("Reading", work, len(inputs), known_bytes):
            self._intake.merge(intake)
        self._begin_survey()

    def reduce(
        self,
        make_reducer: Callable[[], AnyReducer],
        *,
        slow_us: int,
        keep_text: bool = False,
        window: Window | None = None,
    ) -> AnyReducer:
        survey = self.survey
        survey.since_us, survey.until_us = (window or Window()).resolve(survey.first_us, survey.last_us)
        reducer, tally = self._reduce(make_reducer, slow_us, keep_text)
        # The first pass reads only a sample of lines for addresses. If it missed one, blame was incomplete.
        self._intake.workers.merge(tally.workers)
        directory = self._intake.workers.directory()
        if directory.pods != survey.directory.pods:
            survey.directory = directory
            del reducer
            reducer, tally = self._reduce(make_reducer, slow_us, keep_text)
        tally.complete(survey)
        survey.malformed = self._intake.malformed + tally.counts["malformed"]
        return reducer

    def trace_ids(self, prefix: str, limit: int) -> list[str]:
        """Just `prefix`, if it is a whole id."""
        raw = prefix.encode("utf-8", "surrogateescape")
        segments = self._intake.segments
        pattern = re.compile(rb"\| (" + re.escape(raw) + rb"[^|\n]{0,128}) \|")
        own = segments.bucket(bucket_of(raw.decode("latin-1")))
        found: set[bytes] = set()
        for partition in [own, *segments.partitions()]:
            for chunk in segments.read(partition, self.scratch):
                for match in pattern.finditer(chunk):
                    line_start = chunk.rfind(b"\n", 0, match.start()) + 1
                    if chunk.count(b"|", line_start, match.start()) == 4 and (len(found) < limit or match[1] == raw):
                        found.add(match[1])
            if raw in found:
                return [prefix]
            if len(found) >= limit:
                break
        return sorted(readable(each.decode("latin-1")) for each in found)

    def trace(self, trace_id: str) -> tuple[list[Event], bool]:
        """A trace's distinct events with their text, and whether they are only a part of a flood."""
        raw = trace_id.encode("utf-8", "surrogateescape").decode("latin-1")
        examiner = Examiner(self.survey.directory, 0, lambda request: None, keep_text=True)
        for batch in self._batches(self._intake.segments.bucket(bucket_of(raw)), InputStats()):
            if events := examiner.traces(batch.text).get(raw):
                return examiner.distinct(events, batch.text), batch.truncated
        return [], False

    def _reduce(
        self, make_reducer: Callable[[], AnyReducer], slow_us: int, keep_text: bool
    ) -> tuple[AnyReducer, InputStats]:
        survey = self.survey
        partitions = self._intake.segments.partitions()

        def work(numbers: Iterator[int], advance: pool.Advance) -> tuple[AnyReducer, InputStats]:
            reducer, tally = make_reducer(), InputStats()
            wants_detail = getattr(reducer, "wants_detail", None)
            examiner = Examiner(survey.directory, slow_us, reducer.observe, wants_detail, keep_text, self._sourced)
            examiner.select(survey.since_us, survey.until_us)
            for number in numbers:
                for batch in self._batches(partitions[number], tally):
                    examiner.examine(batch.text, batch.truncated, batch.claimed)
                    tally.counts["truncated"] += batch.opens_flood
                tally.take_clocks(number, examiner)
                advance(partitions[number].weight)
            tally.take_counts(examiner)
            return reducer, tally

        weight = sum(partition.weight for partition in partitions)
        reducer, tally = make_reducer(), InputStats()
        for their_reducer, their_tally in self._run("Joining", work, len(partitions), weight):
            reducer.merge(their_reducer)
            tally.merge(their_tally)
        return reducer, tally

    def _batches(self, partition: Partition, tally: InputStats) -> Iterator[Batch]:
        return batches(self._intake.segments, partition, self.scratch, tally.note_duplicates)

    def _run(self, stage: str, work: pool.Work[pool.Result], task_count: int, total: int) -> Iterator[pool.Result]:
        done = 0

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            self._progress(stage, done, total)

        workers = min(self._workers, total // _WORTH_A_WORKER_BYTES)
        yield from pool.run(work, task_count, workers, advance, self.scratch)
        self._progress("", done, total)

    def _begin_survey(self) -> None:
        intake, survey = self._intake, self.survey
        files: dict[str, FileFacts] = {}
        for source, facts in sorted(intake.files.items()):
            self.sources[source] = facts.name
            if files.setdefault(facts.name, facts) is not facts:
                files[facts.name].extend(facts)
        survey.files = list(files.values())
        survey.first_us = min((file.first_us for file in survey.files if file.first_us is not None), default=0)
        survey.last_us = max((file.last_us for file in survey.files if file.last_us is not None), default=0)
        survey.coverage = intake.coverage
        survey.directory = intake.workers.directory()
        survey.resources = intake.resources.in_order()
        survey.malformed, survey.torn, survey.stray_lines = intake.malformed, intake.torn, intake.stray_lines
        survey.unframed = intake.malformed + intake.torn


def _nothing_found(paths: Sequence[str], files: list[FileFacts]) -> str:
    where = ", ".join("standard input" if path == STANDARD_INPUT else os.fspath(path) for path in paths[:3])
    where += f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    if not files:
        return f"no datasystem logs in {where}: there are no files"
    shown = sorted(files, key=lambda file: not file.problem)[:_MAX_NAMES_IN_MESSAGE]
    lines = [f"no datasystem logs in {where}. Looked at {len(files):,} file{'s' * (len(files) > 1)}:"]
    lines += [f"  {file.name} {file.problem or 'has no log records'}" for file in shown]
    lines += [f"  and {len(files) - len(shown):,} more"] * (len(files) > len(shown))
    lines.append("A record starts like: 2026-05-10T02:00:00.123456 | I | file.cpp:12 | POD | PID:TID | TRACE_ID |")
    return "\n".join(lines)
