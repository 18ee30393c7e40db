"""The offline engine. Logs come in no order, so it reads all of them before it diagnoses any trace.

The first pass stores every record by trace id. The second diagnoses a share of the traces at a time, and shows each
request to a reducer that the caller supplies. Both passes run on all cores. For a query that needs only some of the
records, the first pass shelves them, and `narrowing` picks those out before the second.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Final, Protocol, Self, TypeVar

from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.join.offsets import real_offsets
from kvwatch.logs.event import Event, readable
from kvwatch.logs.parser import Parser
from kvwatch.offline.batches import MAX_BATCH_WEIGHT, MAX_TRACE_WEIGHT, batches
from kvwatch.offline.examiner import Examiner, distinct, traces_in
from kvwatch.offline.first_pass import FirstPassNotes, read_inputs
from kvwatch.offline.focus import Focus
from kvwatch.offline.forks import PROCESS_MEMORY_BYTES, Advance, Children, Progress
from kvwatch.offline.id_search import Excerpt
from kvwatch.offline.inputs import STANDARD_INPUT, find_inputs
from kvwatch.offline.narrowing import Narrower, are_clocks_known
from kvwatch.offline.scope import Scope
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.second_pass import SecondPassNotes
from kvwatch.offline.spill import BucketRange, Spill
from kvwatch.offline.survey import FileFacts
from kvwatch.offline.times import TimeRange

_BYTES_PER_WEIGHT: Final = 3  # what a process takes to diagnose one heavy trace
_MAX_NAMES_IN_MESSAGE: Final = 8


class Reducer(Protocol):
    """Sums up requests. Each child has its own, which sees requests in no order and is then pickled and merged.

    `observe` sees each request that ends in the chosen time range. A reducer may also have any of these methods:

    - `observe_outside(request)` sees the other requests.
    - `wants_detail(request)` can ask for a request's bars and events, with their text, before it is observed.
      Otherwise only slow and failed requests have bars and events.
    - `observe_trace(events, requests)` sees every trace with its text, whatever its time, even if it has no request.
      A record without an id is a trace of its own. The records of resource.log come this way too.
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
    with closing(Scratch()) as scratch:
        children = Children(scratch, max_memory_bytes, progress)
        inputs = excerpt.inputs if excerpt else find_inputs(paths)
        logs = Logs(read_inputs(inputs, children, sourced, scope), children, sourced, scope)
        if excerpt:
            logs.survey.excerpt_us, logs.survey.misdated = (excerpt.since_us, excerpt.until_us), 0
        if not logs.survey.records:
            raise KvwatchError(_nothing_found(paths, logs.survey.files))
        yield logs


class Logs:
    """Logs that have been read and stored by trace id. They can be reduced or searched any number of times."""

    def __init__(self, read: FirstPassNotes, children: Children, sourced: bool, scope: Scope) -> None:
        self.scratch = children.scratch
        self.sources = {source: facts.name for source, facts in read.files.items()}
        self.survey = read.begin_survey()
        self._read = read
        self._children = children
        affordable_weight = (children.budget_bytes - PROCESS_MEMORY_BYTES // 2) // _BYTES_PER_WEIGHT
        self._trace_weight = min(MAX_TRACE_WEIGHT, affordable_weight)
        self._sourced = sourced
        self._scope = scope
        self._narrower = None if scope is Scope.EVERYTHING else Narrower(read, children)  # until all is spilled
        self._trace_parser: Parser | None = None  # has read the latest `trace`, and nothing else

    def reduce(
        self,
        make_reducer: Callable[[], AnyReducer],
        *,
        slow: SlowLimits,
        window: TimeRange | None = None,
        focus: Focus | None = None,
    ) -> AnyReducer:
        """The second pass: shows the requests that end in `window` to reducers, and returns those merged into one.

        This also completes the survey. A `focus` saves the work that the reducers have no use for. `window` is on the
        shared clock. Only a pass can show that clocks differ, so it is repeated if it does, and if times matter.
        """
        survey, window = self.survey, window or TimeRange()
        reduce_spill = partial(self._reduce_spill, make_reducer, slow, focus)
        reducer = self._reduce_needed(reduce_spill, window, focus)
        if not survey.corrections_us and (corrections_us := real_offsets(survey.offsets)):
            survey.corrections_us = corrections_us
            if window != TimeRange() or (focus is not None and focus.timed):
                del reducer
                reducer = self._reduce_needed(reduce_spill, window, focus)
        return reducer

    @property
    def are_workers_named(self) -> bool:
        return self._read.are_workers_named(self.survey)

    @property
    def is_shelved(self) -> bool:
        """Whether no query has needed all the records yet."""
        return self._narrower is not None

    def trace_ids(self, prefix: str, limit: int) -> list[str]:
        """Up to `limit` ids on the shelf that start with `prefix`. If `prefix` is itself a whole id, only that."""
        assert self._narrower is not None
        raw = prefix.encode("utf-8", "surrogateescape")
        spill, bucket = self._bucket_of(raw.decode("latin-1"))
        if raw in _ids_in(spill.read(bucket, self.scratch), raw, limit):
            return [prefix]
        found = _ids_in(self._narrower.texts_with(raw), raw, limit, stop_at_limit=True)
        return sorted(readable(each.decode("latin-1")) for each in found)

    def trace(self, trace_id: str) -> list[Event]:
        """A trace's distinct events with their text. Of a flood, that is only a part."""
        raw = trace_id.encode("utf-8", "surrogateescape").decode("latin-1")
        parser = self._trace_parser = Parser(untorn=True)
        for batch in batches(*self._bucket_of(raw), self.scratch, self._trace_weight):
            if events := traces_in(batch.text, parser, keep_text=True).get(raw):
                return distinct(events, batch.text)
        return []

    def _bucket_of(self, trace_id: str) -> tuple[Spill, BucketRange]:
        """A bucket that has all records of this trace."""
        spill = self._read.spill if self._narrower is None else self._narrower.for_trace(trace_id)
        return spill, spill.bucket_of(trace_id)

    def _reduce_needed(
        self, reduce_spill: Callable[[Spill], AnyReducer], window: TimeRange, focus: Focus | None
    ) -> AnyReducer:
        survey = self.survey
        survey.since_us, survey.until_us = window.resolve(*survey.shared_span_us)
        if self._narrower and focus and (part := self._narrower.for_focus(focus, survey)):
            reducer = reduce_spill(part)
            if self._scope is Scope.ONE_TRACE and (parser := self._trace_parser):
                # Counts from the few other traces that were parsed would pass for those of all the logs.
                survey.changed, survey.changed_samples = parser.changed, parser.changed_samples
                survey.malformed = self._read.malformed + parser.malformed
            if focus.rough_clocks or are_clocks_known(survey):
                return reducer
            del reducer
        if self._narrower:
            self._read.spill, self._narrower = self._narrower.everything(), None
        return reduce_spill(self._read.spill)

    def _reduce_spill(
        self, make_reducer: Callable[[], AnyReducer], slow: SlowLimits, focus: Focus | None, spill: Spill
    ) -> AnyReducer:
        survey, ranges = self.survey, spill.ranges()

        def work(numbered: Iterator[tuple[int, BucketRange]], advance: Advance) -> tuple[AnyReducer, SecondPassNotes]:
            reducer = make_reducer()
            examiner = Examiner(reducer, self._read.workers.directory(), survey, slow, focus, self._sourced)
            for number, buckets in numbered:
                examiner.examine(number, batches(spill, buckets, self.scratch, self._trace_weight))
                advance(buckets.weight)
            return reducer, examiner.finish()

        def reduce_once() -> tuple[AnyReducer, SecondPassNotes]:
            reducer, notes = make_reducer(), SecondPassNotes()
            tasks, weight = list(enumerate(ranges)), sum(each.weight for each in ranges)
            # Any child may come to hold a trace that is as heavy as the heaviest range.
            extra_bytes = _BYTES_PER_WEIGHT * max(0, min(ranges[0].weight, self._trace_weight) - MAX_BATCH_WEIGHT)
            for their_reducer, their_notes in self._children.run("Joining", work, tasks, weight, extra_bytes):
                reducer.merge(their_reducer)
                notes.merge(their_notes)
            return reducer, notes

        reducer, notes = reduce_once()
        # The first pass reads only a sample of lines for addresses, and matches no calls. If the second has found
        # another address, some requests were blamed without it.
        self._read.workers.merge(notes.workers)
        directory = self._read.workers.directory()
        if directory.pods != survey.directory.pods:
            survey.directory = directory
            del reducer
            reducer, notes = reduce_once()
        notes.complete(survey)
        survey.malformed = self._read.malformed + notes.counts["malformed"]
        return reducer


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
