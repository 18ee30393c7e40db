"""The offline engine. Logs come in no order, so it reads all of them before it diagnoses any trace.

The first pass stores every record by trace id. The second diagnoses a share of the traces at a time, and shows each
request to a reducer that the caller supplies. Both passes run on all cores. For a query that needs only some of the
records, the first pass shelves them, and `narrowing` picks those out before the second.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Final, Protocol, Self, TypeVar

from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.join.offsets import real_offsets
from kvwatch.logs.event import Event, readable
from kvwatch.logs.parser import Parser
from kvwatch.offline import forks
from kvwatch.offline.batches import MAX_BATCH_WEIGHT, MAX_TRACE_WEIGHT, batches
from kvwatch.offline.buckets import bucket_of
from kvwatch.offline.examiner import Examiner, Hooks
from kvwatch.offline.first_pass import FirstPass, FirstPassNotes
from kvwatch.offline.focus import Focus
from kvwatch.offline.id_search import Excerpt
from kvwatch.offline.inputs import STANDARD_INPUT, Input, find_inputs
from kvwatch.offline.known_workers import ResourceRecords
from kvwatch.offline.narrowing import Narrower, are_clocks_known
from kvwatch.offline.scope import Scope
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.second_pass import SecondPass, SecondPassNotes
from kvwatch.offline.shelf import hold_open
from kvwatch.offline.spill import BucketRange, Spill
from kvwatch.offline.survey import FileFacts, Survey
from kvwatch.offline.times import TimeRange

WORTH_A_CHILD_BYTES: Final = 2 << 20  # less work than this is done before a child has started
_BYTES_PER_WEIGHT: Final = 3  # what a process takes to diagnose one heavy trace
_MAX_NAMES_IN_MESSAGE: Final = 8

Progress = Callable[[str, int, int], None]  # stage, done, total; a pipe has total 0, and stage "" ends a stage


class Reducer(Protocol):
    """Sums up requests. Each child has its own, which sees requests in no order and is then pickled and merged.

    It may also have any of the methods that `Hooks` describes.
    """

    def observe(self, request: Request) -> None: ...

    def merge(self, other: Self) -> None: ...


AnyReducer = TypeVar("AnyReducer", bound=Reducer)


@contextmanager
def open_logs(
    paths: Sequence[str],
    *,
    max_memory_bytes: int | None = None,
    progress: Progress | None = None,
    sourced: bool = False,
    scope: Scope = Scope.EVERYTHING,
    excerpt: Excerpt | None = None,
) -> Iterator["Logs"]:
    """Runs the first pass. With `sourced`, a request's `source` will be the key of its file in `Logs.sources`.

    A narrow `scope` makes the queries within it quicker, and the rest a little slower. With an `excerpt` of the
    paths, only that is read.
    """
    with closing(Scratch()) as scratch, ExitStack() as held_files:
        logs = Logs(scratch, max_memory_bytes, progress, sourced, scope)
        logs.read(excerpt.inputs if excerpt else find_inputs(paths), held_files)
        if excerpt:
            logs.survey.excerpt_us, logs.survey.misdated = (excerpt.since_us, excerpt.until_us), 0
        if not logs.survey.records:
            raise KvwatchError(_nothing_found(paths, logs.survey.files))
        yield logs


class Logs:
    """Logs that have been read and stored by trace id. They can be reduced or searched any number of times."""

    def __init__(
        self, scratch: Scratch, max_memory_bytes: int | None, progress: Progress | None, sourced: bool, scope: Scope
    ) -> None:
        self.scratch = scratch
        self.survey = Survey()
        self.sources: dict[int, str] = {}
        self._max_memory_bytes = max_memory_bytes
        self._children = forks.child_count(max_memory_bytes)
        self._budget_bytes = max_memory_bytes or (self._children + 1) * forks.PROCESS_MEMORY_BYTES
        affordable_weight = (self._budget_bytes - forks.PROCESS_MEMORY_BYTES // 2) // _BYTES_PER_WEIGHT
        self._trace_weight = min(MAX_TRACE_WEIGHT, affordable_weight)
        self._progress: Progress = progress or (lambda stage, done, total: None)
        self._sourced = sourced
        self._scope = scope
        self._read = FirstPassNotes(resources=ResourceRecords(max_memory_bytes))
        self._narrower: Narrower | None = None  # while the records are only on the shelf
        self._trace_parser: Parser | None = None  # has read the latest `trace`, and nothing else

    def read(self, inputs: list[Input], held_files: ExitStack) -> None:
        """The first pass."""
        largest_first = sorted(enumerate(inputs), key=lambda item: -item[1].size_bytes)
        shelved = self._scope is not Scope.EVERYTHING
        descriptors = hold_open([given for _, given in largest_first], held_files) if shelved else {}

        def work(numbers: Iterator[int], advance: forks.Advance) -> FirstPassNotes:
            first_pass = FirstPass(self.scratch, advance, self._sourced, self._scope, self._max_memory_bytes)
            for number in numbers:
                place, given = largest_first[number]
                first_pass.read(place, given, descriptors.get(given.path))
            return first_pass.finish()

        # An unknown size also keeps the work in this process, the only one that has standard input.
        known_bytes = 0 if any(each.is_pipe for each in inputs) else sum(each.size_bytes for each in inputs)
        for notes in self._run("Reading", work, len(inputs), known_bytes):
            self._read.merge(notes)
        self.sources = {source: facts.name for source, facts in self._read.files.items()}
        self.survey = self._read.begin_survey()
        if shelved:
            self._narrower = Narrower(self._read, self.scratch, self._run)

    def reduce(
        self,
        make_reducer: Callable[[], AnyReducer],
        *,
        slow: SlowLimits,
        keep_text: bool = False,
        window: TimeRange | None = None,
        focus: Focus | None = None,
    ) -> AnyReducer:
        """The second pass: shows the requests that end in `window` to reducers, and returns those merged into one.

        This also completes the survey. With `keep_text`, the events of slow and failed requests have their text.
        A `focus` saves the work that the reducers have no use for. `window` is on the shared clock. Only a pass can
        show that clocks differ, so the first one is repeated if it does, and if times matter.
        """
        survey, window = self.survey, window or TimeRange()
        reducer = self._reduce_needed(make_reducer, slow, keep_text, window, focus)
        if not survey.corrections_us and (corrections_us := real_offsets(survey.offsets)):
            survey.corrections_us = corrections_us
            if window != TimeRange() or (focus is not None and focus.timed):
                del reducer
                reducer = self._reduce_needed(make_reducer, slow, keep_text, window, focus)
        return reducer

    def _reduce_needed(
        self,
        make_reducer: Callable[[], AnyReducer],
        slow: SlowLimits,
        keep_text: bool,
        window: TimeRange,
        focus: Focus | None,
    ) -> AnyReducer:
        survey = self.survey
        survey.since_us, survey.until_us = window.resolve(*survey.shared_span_us)
        if self._narrower and focus and (part := self._narrower.for_focus(focus, survey)):
            reducer = self._reduce_and_survey(part, make_reducer, slow, keep_text, focus)
            if self._scope is Scope.ONE_TRACE and (parser := self._trace_parser):
                # Counts from the few other traces that were parsed would pass for those of all the logs.
                survey.changed, survey.changed_samples = parser.changed, parser.changed_samples
                survey.malformed = self._read.malformed + parser.malformed
            if focus.rough_clocks or are_clocks_known(survey):
                return reducer
            del reducer
        return self._reduce_and_survey(self._whole_spill(), make_reducer, slow, keep_text, focus)

    @property
    def are_workers_named(self) -> bool:
        return self._read.are_workers_named(self.survey)

    @property
    def is_shelved(self) -> bool:
        """Whether no query has needed all the records yet."""
        return self._narrower is not None

    def trace_ids(self, prefix: str, limit: int) -> list[str]:
        """Up to `limit` ids that start with `prefix`. If `prefix` is itself a whole id, only that."""
        raw = prefix.encode("utf-8", "surrogateescape")
        spill, bucket = self._bucket_of(raw.decode("latin-1"))
        if raw in _ids_in(spill.read(bucket, self.scratch), raw, limit):
            return [prefix]
        everywhere = (chunk for buckets in spill.ranges() for chunk in spill.read(buckets, self.scratch))
        found = _ids_in(everywhere if self._narrower is None else self._narrower.texts_with(raw), raw, limit, True)
        return sorted(readable(each.decode("latin-1")) for each in found)

    def trace(self, trace_id: str) -> list[Event]:
        """A trace's distinct events with their text. Of a flood, that is only a part."""
        raw = trace_id.encode("utf-8", "surrogateescape").decode("latin-1")
        examiner = Examiner(self.survey.directory, SlowLimits(0), Hooks(None), keep_text=True)
        self._trace_parser = examiner.parser
        for batch in batches(*self._bucket_of(raw), self.scratch, self._trace_weight):
            if events := examiner.traces(batch.text).get(raw):
                return examiner.distinct(events, batch.text)
        return []

    def _bucket_of(self, trace_id: str) -> tuple[Spill, BucketRange]:
        """A bucket that has all records of this trace."""
        spill = self._read.spill if self._narrower is None else self._narrower.for_trace(trace_id)
        return spill, spill.bucket(bucket_of(trace_id))

    def _whole_spill(self) -> Spill:
        if self._narrower is not None:
            self._read.spill, self._narrower = self._narrower.everything(), None
        return self._read.spill

    def _reduce_and_survey(
        self,
        spill: Spill,
        make_reducer: Callable[[], AnyReducer],
        slow: SlowLimits,
        keep_text: bool,
        focus: Focus | None,
    ) -> AnyReducer:
        survey = self.survey
        reducer, notes = self._reduce(spill, make_reducer, slow, keep_text, focus)
        # The first pass reads only a sample of lines for addresses, and matches no calls. If the second has found
        # another address, some requests were blamed without it.
        self._read.workers.merge(notes.workers)
        directory = self._read.workers.directory()
        if directory.pods != survey.directory.pods:
            survey.directory = directory
            del reducer
            reducer, notes = self._reduce(spill, make_reducer, slow, keep_text, focus)
        notes.complete(survey)
        survey.malformed = self._read.malformed + notes.counts["malformed"]
        return reducer

    def _reduce(
        self,
        spill: Spill,
        make_reducer: Callable[[], AnyReducer],
        slow: SlowLimits,
        keep_text: bool,
        focus: Focus | None,
    ) -> tuple[AnyReducer, SecondPassNotes]:
        survey = self.survey
        ranges = spill.ranges()

        def work(numbers: Iterator[int], advance: forks.Advance) -> tuple[AnyReducer, SecondPassNotes]:
            reducer = make_reducer()
            examiner = Examiner(self._read.workers.directory(), slow, Hooks(reducer), keep_text, self._sourced)
            examiner.select(survey.window, focus)
            second_pass = SecondPass(spill, self.scratch, examiner, self._trace_weight)
            for number in numbers:
                second_pass.examine(number, ranges[number])
                advance(ranges[number].weight)
            return reducer, second_pass.finish()

        reducer, notes = make_reducer(), SecondPassNotes()
        weight, children = sum(each.weight for each in ranges), self._children_for(ranges[0].weight)
        for their_reducer, their_notes in self._run("Joining", work, len(ranges), weight, children):
            reducer.merge(their_reducer)
            notes.merge(their_notes)
        return reducer, notes

    def _children_for(self, heaviest_weight: int) -> int:
        """How many the budget covers, if each of them holds a trace of that weight."""
        extra_bytes = _BYTES_PER_WEIGHT * max(0, min(heaviest_weight, self._trace_weight) - MAX_BATCH_WEIGHT)
        if not extra_bytes:
            return self._children
        return (self._budget_bytes - forks.PROCESS_MEMORY_BYTES) // (forks.PROCESS_MEMORY_BYTES + extra_bytes)

    def _run(
        self, stage: str, work: forks.Work[forks.Result], task_count: int, total: int, most: int = forks.MAX_CHILDREN
    ) -> Iterator[forks.Result]:
        done = 0

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            self._progress(stage, done, total)

        children = min(self._children, most, total // WORTH_A_CHILD_BYTES)
        yield from forks.run(work, task_count, children, advance, self.scratch)
        self._progress("", done, total)


def _ids_in(texts: Iterable[bytes], prefix: bytes, limit: int, stop_at_limit: bool = False) -> set[bytes]:
    """Up to `limit` trace ids that start with `prefix`, and `prefix` itself if it is one."""
    pattern = re.compile(rb"\| (" + re.escape(prefix) + rb"[^|\n]{0,128}) \|")
    found: set[bytes] = set()
    for text in texts:
        for match in pattern.finditer(text):
            line_start = text.rfind(b"\n", 0, match.start()) + 1
            if text.count(b"|", line_start, match.start()) == 4 and (len(found) < limit or match[1] == prefix):
                found.add(match[1])
        if stop_at_limit and len(found) >= limit:
            break
    return found


def _nothing_found(paths: Sequence[str], files: list[FileFacts]) -> str:
    where = ", ".join("standard input" if path == STANDARD_INPUT else os.fspath(path) for path in paths[:3])
    where += f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    if not files:
        return f"no datasystem logs in {where}: there are no files"
    shown = sorted(files, key=lambda file: not file.problem)[:_MAX_NAMES_IN_MESSAGE]
    lines = [f"no datasystem logs in {where}. Looked at {len(files):,} {'files' if len(files) > 1 else 'file'}:"]
    lines += [f"  {file.name} {file.problem or 'has no log records'}" for file in shown]
    if len(files) > len(shown):
        lines.append(f"  and {len(files) - len(shown):,} more")
    lines.append("A record starts like: 2026-05-10T02:00:00.123456 | I | file.cpp:12 | POD | PID:TID | TRACE_ID |")
    return "\n".join(lines)
