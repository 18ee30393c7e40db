"""The first pass: reads every input once, and stores its records: in the spill by trace id, or else on the shelf."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from kvwatch.logs.kinds import SDK_ACCESS, WORKER_ACCESS
from kvwatch.logs.life_marks import is_mark
from kvwatch.logs.prefix import MAX_WRITERS
from kvwatch.offline.archives import MAX_MEMBERS, InnerFile, Unwrapper
from kvwatch.offline.blocks import blocks
from kvwatch.offline.chunks import OverLimit, Unreadable
from kvwatch.offline.forks import Advance, Children
from kvwatch.offline.inputs import STANDARD_INPUT, Input, unreadable
from kvwatch.offline.keys import Keys
from kvwatch.offline.known_workers import KnownWorkers, ResourceRecords, new_lives
from kvwatch.offline.releases import SAMPLE_BYTES, better_guess, likely_release
from kvwatch.offline.scope import Scope
from kvwatch.offline.shelf import Shelved
from kvwatch.offline.spill import Spill, SpillWriter
from kvwatch.offline.splitter import INFO, Splitter
from kvwatch.offline.statuses import StatusMender
from kvwatch.offline.survey import MAX_LOGS, THINNED_HEAD, Coverage, Days, FileFacts, Survey
from kvwatch.stats.lives import Lives

_SOURCES_PER_INPUT: Final = 2 * MAX_MEMBERS
_THINNED: Final = re.compile(THINNED_HEAD.encode() + rb"(\d{1,9})")


@dataclass
class FirstPassNotes:
    """What one process read, and where it stored the records.

    Each file has a *source* number. These follow the order of the inputs, and of the files inside each input.
    """

    resources: ResourceRecords
    files: dict[int, FileFacts] = field(default_factory=dict)  # by source
    spill: Spill = field(default_factory=Spill)
    shelf: list[Shelved] = field(default_factory=list)
    decisive: bytes = b""  # as the scope needs, the flags of the `Keys` whose access records may not tell the outcome
    doubtful: bytes = b""  # the same, of those whose lines may give a warning
    coverage: dict[tuple[str, str], Coverage] = field(default_factory=dict)  # by pod and role
    days: Days = field(default_factory=Days)
    lives: Lives = field(default_factory=new_lives)
    workers: KnownWorkers = field(default_factory=KnownWorkers)
    malformed: int = 0
    torn: int = 0
    stray_lines: int = 0

    def merge(self, other: "FirstPassNotes") -> None:
        self.files |= other.files
        self.spill.merge(other.spill)
        self.shelf += other.shelf
        self.decisive, self.doubtful = _united(self.decisive, other.decisive), _united(self.doubtful, other.doubtful)
        self.days.merge(other.days)
        for log, coverage in other.coverage.items():
            self.coverage_of(log).merge(coverage)
        self.resources.merge(other.resources)
        self.lives.restore(other.lives.save())
        self.workers.merge(other.workers)
        self.malformed += other.malformed
        self.torn += other.torn
        self.stray_lines += other.stray_lines

    def coverage_of(self, log: tuple[str, str]) -> Coverage:
        coverage = self.coverage.get(log) or Coverage()
        if len(self.coverage) < MAX_LOGS:
            self.coverage[log] = coverage
        return coverage

    def are_workers_named(self, survey: Survey) -> bool:
        """If a worker has not printed its address, any trace may be the one that shows it."""
        logs, named = survey.coverage, set(survey.directory.pods.values())
        workers = {
            pod for pod, role in logs if role == WORKER_ACCESS or (role == INFO and (pod, SDK_ACCESS) not in logs)
        }
        return workers <= named and self.workers.have_addresses()

    def begin_survey(self) -> Survey:
        """A survey with its first group of fields filled in. Call this once."""
        files: dict[str, FileFacts] = {}
        for _, facts in sorted(self.files.items()):
            if files.setdefault(facts.name, facts) is not facts:
                files[facts.name].extend(facts)
        span = self.days.main_span()
        return Survey(
            files=list(files.values()),
            first_us=span.first_us,
            last_us=span.last_us,
            misdated=sum(file.records for file in files.values()) - span.count,
            coverage=self.coverage,
            directory=self.workers.directory(),
            resources=self.resources.in_order(),
            lives=self.lives,
            unframed=self.malformed + self.torn,
            malformed=self.malformed,
            torn=self.torn,
            stray_lines=self.stray_lines,
        )


def read_inputs(inputs: list[Input], children: Children, sourced: bool, scope: Scope) -> FirstPassNotes:
    def work(numbered: Iterator[tuple[int, Input]], advance: Advance) -> FirstPassNotes:
        return _FirstPass(children, advance, sourced, scope).read(numbered)

    largest_first = sorted(enumerate(inputs), key=lambda item: -item[1].size_bytes)
    # An unknown size also keeps the work in this process, the only one that has standard input.
    known_bytes = 0 if any(each.is_pipe for each in inputs) else sum(each.size_bytes for each in inputs)
    notes = FirstPassNotes(ResourceRecords(children.max_memory_bytes))
    for theirs in children.run("Reading", work, largest_first, known_bytes):
        notes.merge(theirs)
    return notes


class _FirstPass:
    """One process's part of the first pass."""

    def __init__(self, children: Children, advance: Advance, sourced: bool, scope: Scope) -> None:
        self._scratch = children.scratch
        self._advance = advance
        self._sourced = sourced
        self._shelved = scope is not Scope.EVERYTHING
        self._splitter = Splitter(scope)
        self._spill = SpillWriter(children.scratch)
        self._notes = FirstPassNotes(ResourceRecords(children.max_memory_bytes))

    def read(self, numbered: Iterator[tuple[int, Input]]) -> FirstPassNotes:
        for number, given in numbered:
            self._read_input(number, given)
        notes, splitter = self._notes, self._splitter
        notes.spill = self._spill.finish()
        notes.decisive, notes.doubtful = bytes(splitter.decisive), bytes(splitter.doubtful)
        notes.workers.learn(splitter.parser.processes.values())
        notes.malformed, notes.torn = splitter.malformed, splitter.torn
        return notes

    def _read_input(self, number: int, given: Input) -> None:
        name = "(standard input)" if given.path == STANDARD_INPUT else _displayable(given.path)
        source = number * _SOURCES_PER_INPUT
        problem = given.problem
        try:
            for file in () if problem else self._inner_files(name, given):
                self._read_file(source, file)
                source += 1
        except OverLimit as error:
            problem = str(error)
        except ConnectionError:  # progress could not be reported: the parent is gone
            raise
        except OSError as error:
            problem = unreadable(given.path, error)
        if problem or source == number * _SOURCES_PER_INPUT:
            self._notes.files[source + 1] = FileFacts(name, problem=problem)

    def _inner_files(self, name: str, given: Input) -> Iterator[InnerFile]:
        is_stdin = given.path == STANDARD_INPUT
        with open(0 if is_stdin else given.path, "rb", closefd=not is_stdin) as file:
            if given.start:
                file.seek(given.start)
            size_bytes = None if given.end is None else given.size_bytes
            yield from Unwrapper(file, self._advance, size_bytes).inner_files(name)

    def _read_file(self, source: int, file: InnerFile) -> None:
        facts = self._notes.files[source] = FileFacts(_displayable(file.name))
        self._splitter.stray_lines = 0
        mender = StatusMender()
        try:
            for block in mender.mended(blocks(file.chunks)):
                self._store(block, source)
                # The release only chooses advice, which no query gives.
                if self._splitter.seen and facts.size_bytes <= SAMPLE_BYTES and not self._shelved:
                    facts.release = better_guess(facts.release, likely_release(block))
                if not facts.size_bytes and (thinned := _THINNED.match(block)):
                    facts.thinning = int(thinned[1])
                facts.size_bytes += len(block)
                self._take_notes(facts)
        except Unreadable as error:
            facts.problem = str(error)
        facts.unplaced_lines = mender.unplaced
        if facts.roles:  # a file that is no log has no stray lines
            self._notes.stray_lines += self._splitter.stray_lines

    def _take_notes(self, facts: FileFacts) -> None:
        seen, parser = self._splitter.seen, self._splitter.parser
        for (pod, role, second), records in seen.items():
            facts.note(pod, role, second, records)
            self._notes.days.add(second, second, records)
            self._notes.coverage_of((pod, role)).add(second, second)
        seen.clear()
        self._notes.lives.add_records(parser.resources)
        for process, at_us, fields in parser.resources:
            if not is_mark(fields):
                self._notes.resources.add(process.pod, process.pid, at_us, fields)
        parser.resources.clear()
        if len(parser.processes) > MAX_WRITERS // 2:  # before the next block can make the parser forget them
            self._notes.workers.learn(parser.processes.values())
            parser.prefixes.forget()

    def _store(self, block: bytes, source: int) -> None:
        for pieces in self._splitter.split(block, source if self._sourced else -1):
            if not self._shelved:
                self._spill.add(pieces)
            elif pieces.table:
                self._notes.shelf.append(Shelved.store(pieces, self._splitter.seen, self._scratch))


def _united(flags: bytes, others: bytes) -> bytes:
    return (Keys(flags) | Keys(others)).flags if flags and others else flags or others


def _displayable(name: str) -> str:
    """A file's name need not be UTF-8, and an archive member's can be as long as it likes."""
    return name[-1024:].encode("utf-8", "surrogateescape").decode("utf-8", "replace")
