"""The first pass: reads every input once, and stores its records by trace id."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.logs.prefix import MAX_WRITERS
from kvwatch.offline.blocks import blocks
from kvwatch.offline.containers import MAX_MEMBERS, Member, OverLimit, Unwrapper
from kvwatch.offline.coverage import Coverage
from kvwatch.offline.inputs import STANDARD_INPUT, Input, unreadable
from kvwatch.offline.partitions import Segments
from kvwatch.offline.pool import Advance
from kvwatch.offline.releases import likely_release
from kvwatch.offline.resources import Resources
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.splitter import Splitter
from kvwatch.offline.streams import Unreadable
from kvwatch.offline.survey import MAX_STREAMS, FileFacts
from kvwatch.offline.workers import KnownWorkers

MAX_HELD_BYTES: Final = 14 << 20
_SOURCES_PER_INPUT: Final = 2 * MAX_MEMBERS


@dataclass
class SpillIndex:
    """What one worker read. A source number stands for an input and a member of it, in their order."""

    files: dict[int, FileFacts] = field(default_factory=dict)  # by source
    segments: Segments = field(default_factory=Segments)
    coverage: dict[tuple[str, str], Coverage] = field(default_factory=dict)
    resources: Resources = field(default_factory=Resources)
    workers: KnownWorkers = field(default_factory=KnownWorkers)
    malformed: int = 0
    torn: int = 0
    stray_lines: int = 0

    def merge(self, other: "SpillIndex") -> None:
        self.files |= other.files
        self.segments.merge(other.segments)
        for stream, coverage in other.coverage.items():
            self.coverage_of(stream).merge(coverage)
        self.resources.merge(other.resources)
        self.workers.merge(other.workers)
        self.malformed += other.malformed
        self.torn += other.torn
        self.stray_lines += other.stray_lines

    def coverage_of(self, stream: tuple[str, str]) -> Coverage:
        coverage = self.coverage.get(stream) or Coverage()
        if len(self.coverage) < MAX_STREAMS:
            self.coverage[stream] = coverage
        return coverage


class Reader:
    def __init__(self, scratch: Scratch, advance: Advance, sourced: bool) -> None:
        self._scratch = scratch
        self._advance = advance
        self._sourced = sourced
        self._splitter = Splitter()
        self._intake = SpillIndex()

    def read(self, number: int, given: Input) -> None:
        name = "(standard input)" if given.path == STANDARD_INPUT else _displayable(given.path)
        source = number * _SOURCES_PER_INPUT
        problem = given.problem
        try:
            for member in () if problem else self._members(name, given):
                self._read_member(source, member)
                source += 1
        except OverLimit as error:
            problem = str(error)
        except ConnectionError:  # progress could not be reported: the parent is gone
            raise
        except OSError as error:
            problem = unreadable(given.path, error)
        if problem or source == number * _SOURCES_PER_INPUT:
            self._intake.files[source + 1] = FileFacts(name, problem=problem)

    def finish(self) -> SpillIndex:
        self._store()
        self._intake.workers.learn(self._splitter.parser.processes.values())
        self._intake.malformed, self._intake.torn = self._splitter.malformed, self._splitter.torn
        return self._intake

    def _members(self, name: str, given: Input) -> Iterator[Member]:
        with self._open(given) as file:
            size_bytes = None if given.end is None else given.size_bytes
            yield from Unwrapper(file, self._advance, size_bytes).members(name)

    def _open(self, given: Input) -> IO[bytes]:
        if given.path == STANDARD_INPUT:
            return open(0, "rb", closefd=False)
        file = open(given.path, "rb")  # noqa: SIM115
        if given.start:
            file.seek(given.start)
        return file

    def _read_member(self, source: int, member: Member) -> None:
        facts = self._intake.files[source] = FileFacts(_displayable(member.name))
        self._splitter.stray_lines = 0
        try:
            for block in blocks(member.chunks):
                self._splitter.split(block, source if self._sourced else -1)
                if self._splitter.seen and not facts.release:
                    facts.release = likely_release(block, facts.size_bytes)
                facts.size_bytes += len(block)
                self._take_notes(facts)
                if self._splitter.buckets.held_bytes > MAX_HELD_BYTES:
                    self._store()
        except Unreadable as error:
            facts.problem = str(error)
        if facts.roles:  # the lines of other files are not the logs' fault
            self._intake.stray_lines += self._splitter.stray_lines

    def _take_notes(self, facts: FileFacts) -> None:
        seen, parser = self._splitter.seen, self._splitter.parser
        for (pod, role, second), records in seen.items():
            facts.note(pod, role, records)
            facts.cover(second * SECOND_US, (second + 1) * SECOND_US - 1)
            self._intake.coverage_of((pod, role)).add(second, second)
        seen.clear()
        for process, at_us, fields in parser.resources:
            self._intake.resources.add(process.pod, process.pid, at_us, fields)
        parser.resources.clear()
        if len(parser.processes) > MAX_WRITERS // 2:  # before the next block can make the parser forget them
            self._intake.workers.learn(parser.processes.values())
            parser.prefixes.forget()

    def _store(self) -> None:
        if self._splitter.buckets.held_bytes:
            self._intake.segments.store(self._splitter.buckets, self._scratch)


def _displayable(name: str) -> str:
    """A file's name need not be UTF-8, and a member's can be as long as it likes."""
    return name[-1024:].encode("utf-8", "surrogateescape").decode("utf-8", "replace")
