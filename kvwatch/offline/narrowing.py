"""Takes from the shelf the traces that a query needs, and sorts them into a spill for the second pass."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial, reduce
from operator import or_
from typing import Final

from kvwatch.logs.kinds import SDK_ACCESS, WORKER_ACCESS
from kvwatch.logs.parser import Parser
from kvwatch.offline.first_pass import FirstPassNotes
from kvwatch.offline.focus import Focus, Window, wanted_keys
from kvwatch.offline.forks import Advance, Children, Result
from kvwatch.offline.keys import BUCKETS, KEYS, SECTION_KEYS, SECTIONS, Keys, every_nth_key, key_of, keys_from
from kvwatch.offline.pieces import Pieces, bucket_weights, rows_of, text_of
from kvwatch.offline.shelf import Shelved
from kvwatch.offline.spill import BucketRange, Spill, SpillWriter, ranges_of
from kvwatch.offline.survey import Survey

WORTH_NARROWING_BYTES: Final = 32 << 20  # less is examined whole in under a second
# Beside the traces that a query needs, a sample of the others shows how clocks differ.
_SAMPLE_BYTES_PER_POD: Final = 200 << 10
_LOW_WEIGHT_PER_POD: Final = 36 << 10  # of one range: about 12 traces for each client, of which 3 are used
_CLOCK_RANGES: Final = 40  # in which a full read has found enough samples for every usual pair of pods
_BLOCKS_PER_TASK: Final = 32


class Narrower:
    """Makes spills out of the shelf of a first pass."""

    def __init__(self, read: FirstPassNotes, children: Children) -> None:
        self._read = read
        self._shelf = read.shelf
        self._size_bytes = sum(block.text_bytes for block in read.shelf)
        self._children = children
        self._scratch = children.scratch
        self._all, self._none = every_nth_key(1), Keys()
        self.for_trace: Final = lru_cache(1)(self._for_trace)  # `show` looks an id up, and then reads that trace

    def everything(self) -> Spill:
        return self._spill(self._all, self._none)

    def for_focus(self, focus: Focus, survey: Survey) -> Spill | None:
        """None if the answer may depend on any trace. In the spill, a trace is whole or has only its access records."""
        is_selective = focus.wants is not None or survey.since_us is not None or survey.until_us is not None
        is_small = self._size_bytes < WORTH_NARROWING_BYTES and not survey.excerpt_us
        if is_small or (focus.totals_only and not self._read.decisive):
            return None
        if not focus.totals_only and not (is_selective and self._read.are_workers_named(survey)):
            return None
        wanted = self._wanted(focus, survey.window) if is_selective else self._all
        if focus.rough_clocks:
            return self._spill(self._spread_sample(survey) | wanted, self._none)
        ranges = ranges_of(bucket_weights(block.read_index(self._scratch) for block in self._shelf))
        sample = self._sample(ranges, survey) | Keys(self._read.doubtful)
        if focus.totals_only:
            spill = self._spill(sample | (wanted & Keys(self._read.decisive)), wanted)
        else:
            spill = self._spill(sample | wanted, self._none)
        spill.cut_like(ranges)
        return spill

    def texts_with(self, needle: bytes) -> Iterator[bytes]:
        """The records of each block that holds `needle`."""
        blocks = (block for block in self._shelf if needle in block.read_text(self._scratch))
        return (text_of(pieces, rows) for pieces, rows in self._take(blocks, self._all, self._none))

    def _for_trace(self, trace_id: str) -> Spill:
        return self._write(keys_from([key_of(trace_id)]), self._none, self._shelf)

    def _sample(self, ranges: list[BucketRange], survey: Survey) -> Keys:
        """A full read estimates the clocks from the lowest ids of the first ranges. So these give the same estimate."""
        buckets = bytearray(BUCKETS)
        for first, end, _ in ranges[:_CLOCK_RANGES]:
            buckets[first:end] = b"\1" * (end - first)
        usual_weight = max(1, ranges[len(ranges) // 2].weight)
        low_sections = min(SECTIONS, math.ceil(SECTIONS * _LOW_WEIGHT_PER_POD * _pods(survey) / usual_weight))
        low_ids = Keys((bytes(buckets) * (low_sections * SECTION_KEYS // BUCKETS)).ljust(KEYS, b"\0"))
        return low_ids | self._spread_sample(survey)

    def _spread_sample(self, survey: Survey) -> Keys:
        step = self._size_bytes // (_SAMPLE_BYTES_PER_POD * _pods(survey))
        return every_nth_key(step | 1)  # an odd step meets every bucket

    def _wanted(self, focus: Focus, window: Window) -> Keys:
        """Reads the access records of the blocks that may have a wanted one, and no other lines."""
        asked = window.on_own_clocks()

        def keys(blocks: Iterable[Shelved]) -> Iterator[int]:
            parser = Parser(untorn=True)
            likely = (block for block in blocks if any(block.may_have(focus.pod, *times) for times in asked))
            for pieces, rows in self._take(likely, self._none, self._all):
                text = text_of(pieces, rows).decode("latin-1")
                yield from wanted_keys(parser.parse(text), text, focus, window)

        return reduce(or_, map(Keys, self._share("Choosing", lambda blocks: keys_from(keys(blocks)).flags)))

    def _spill(self, whole: Keys, access_only: Keys) -> Spill:
        spill = Spill()
        for part in self._share("Sorting", partial(self._write, whole, access_only)):
            spill.merge(part)
        return spill

    def _write(self, whole: Keys, access_only: Keys, blocks: Iterable[Shelved]) -> Spill:
        writer = SpillWriter(self._scratch)
        for pieces, rows in self._take(blocks, whole, access_only):
            writer.add(pieces, rows)
        return writer.finish()

    def _take(self, blocks: Iterable[Shelved], whole: Keys, access_only: Keys) -> Iterator[tuple[Pieces, list[int]]]:
        """The blocks that have any of the pieces that `rows_of` chooses, with those rows."""
        for block in blocks:
            index = block.read_index(self._scratch)
            if rows := rows_of(index, whole, access_only):
                yield Pieces(index, block.read_text(self._scratch)), rows

    def _share(self, stage: str, work: Callable[[Iterable[Shelved]], Result]) -> Iterator[Result]:
        """Calls `work` in each process, with its share of the blocks."""

        def blocks(firsts: Iterator[int], advance: Advance) -> Iterator[Shelved]:
            for first in firsts:
                for block in self._shelf[first : first + _BLOCKS_PER_TASK]:
                    yield block
                    advance(block.text_bytes)

        tasks = range(0, len(self._shelf), _BLOCKS_PER_TASK)
        return self._children.run(stage, lambda taken, advance: work(blocks(taken, advance)), tasks, self._size_bytes)


def _pods(survey: Survey) -> int:
    return len({pod for pod, _ in survey.coverage})


def are_clocks_known(survey: Survey) -> bool:
    """Whether the traces that were examined relate the clock of every pod with requests to some other pod's."""
    pods = {pod for pod, role in survey.coverage if role in (SDK_ACCESS, WORKER_ACCESS)}
    return len(pods) < 2 or pods <= survey.offsets.keys()
