"""Single requests as the page's scripts read them, to draw dots and to work out a selection."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, compress, zip_longest
from typing import Any, Final

import msgspec

from kvwatch.base.stamps import SECOND_US
from kvwatch.incidents.baseline import BLOCK_S
from kvwatch.incidents.episodes import Episode, outlasts
from kvwatch.incidents.incident import Incident
from kvwatch.incidents.seconds import corrected_s
from kvwatch.incidents.totals import belongs
from kvwatch.logs.statuses import status_name
from kvwatch.report.batch_keys import HASH_BYTES, rank_of
from kvwatch.report.content import Content
from kvwatch.report.dots import BUCKETS_PER_RANGE, Dot, DotSample
from kvwatch.report.timeline import bucket_floor_us

_WEIGHT_BYTES: Final = 6


class RequestData(msgspec.Struct, array_like=True, omit_defaults=True):
    """One request. templates/selection.js reads the fields in this order. A name, tag or key is a place in `names`."""

    at_us: int  # after the page's `base_us`
    total_us: int
    status: int
    trace_id: str
    key: str
    phases: tuple[int, ...]
    client: int
    node: int
    peers: list[int]
    suspects: list[int]
    overruling_culprit: int
    flags: str  # f: failed, m: missed, s: slow, c: has a culprit, u: uncertain, k: the flight recorder kept it
    weight: float = 1  # how many requests it stands for
    incidents: list[int] = []  # the keys of those that count it
    tags: list[tuple[int, int]] = []  # each with how often it was met
    offset_us: int = 0  # by which `at_us` was corrected
    key_hashes: bytes = b""  # of a batch call; see `BatchKeys`


class RequestEncoder:
    """Turns dots into `RequestData`, and collects the names, addresses and statuses that they refer to."""

    def __init__(self, content: Content, base_us: int) -> None:
        self.base_us = base_us
        self.names = {"": 0}
        self.statuses: dict[int, str] = {}
        self.addresses = {address: content.name(address) for address in list(content.directory.pods)}
        self._content = content
        self._episodes = [(each, _episode_of(each)) for each in content.incidents]

    def encode(self, dot: Dot, all_kept: bool) -> RequestData:
        content = self._content
        self.statuses[dot.status] = status_name(dot.status)
        flags = dot.failed, dot.missed, dot.slow, dot.has_culprit, dot.uncertain, dot.recorded or all_kept
        return RequestData(
            content.time_us(dot.end_us, dot.clock) - self.base_us, dot.total_us, dot.status,
            dot.trace_id, dot.key, dot.phases, self._party(dot.client), self._party(dot.node),
            [self._party(each) for each in dot.peers], [self._party(each) for each in dot.suspects],
            self._party(content.overruling_culprit(dot.end_us, dot.clock, dot.suspects)),
            "".join(compress("fmscuk", flags)),
            incidents=[self._number(each.key) for each in self._counting(dot)],
            tags=[(self._number(tag), times) for tag, times in dot.tags],
            offset_us=content.offsets_us.get(dot.clock, 0),
        )  # fmt: skip

    def sample(self, sample: DotSample, room_bytes: int, all_kept: bool) -> tuple[dict[str, Any], int]:
        """As many of an op's dots as fit, the most telling first, and the bytes that they take.

        The slowest stand for themselves. Each other dot stands for an equal part of the rest of its group.
        """
        chosen: list[tuple[Dot, bool, RequestData]] = []
        used_bytes = 0
        for dot, among_slowest in _by_worth(sample):
            data = self.encode(dot, all_kept)
            used_bytes += len(msgspec.json.encode(data)) + _WEIGHT_BYTES
            if used_bytes > room_bytes and chosen:
                break
            chosen.append((dot, among_slowest, data))
        shown = Counter(sample.group_of(dot) for dot, _, _ in chosen)
        drawn_by_lot = Counter(sample.group_of(dot) for dot, among_slowest, _ in chosen if not among_slowest)
        for dot, among_slowest, data in chosen:
            group = sample.group_of(dot)
            if not among_slowest and shown[group] < group.offered:
                data.weight = round(1 + (group.offered - shown[group]) / drawn_by_lot[group], 2)
        all_keys = _add_keys(chosen, sample, room_bytes)
        thinned = [at for at, group in enumerate(sample.by_latency) if shown[group] < group.offered]
        return {
            "points": [data for _, _, data in chosen],
            "failed_points": shown[sample.failed],
            "all_keys": all_keys,
            "all_failed": shown[sample.failed] == sample.failed.offered,
            # Every request that took this long, and did not fail, is among the points.
            "all_from_us": bucket_floor_us((thinned[-1] + 1) * BUCKETS_PER_RANGE) if thinned else 0,
        }, used_bytes

    def _counting(self, dot: Dot) -> Iterator[Incident]:
        """The incidents that count a request among their `slow_requests`."""
        if dot.symptom is None:
            return
        at_s = corrected_s((dot.clock, dot.end_us // SECOND_US), self._content.offsets_us)
        symptom = dot.symptom._replace(suspects=tuple(sorted(self._content.names(dot.symptom.suspects))))
        for incident, episode in self._episodes:
            if episode.first_s <= at_s <= episode.last_s and (dot.failed or _is_slow_enough(dot, incident)):
                others = [other for _, other in self._episodes if other is not episode and other.covers(at_s)]
                closed_first = [other for other in others if other.last_s // BLOCK_S < episode.last_s // BLOCK_S]
                is_left = not closed_first or outlasts(symptom, closed_first, [episode])
                if is_left and belongs(at_s, symptom, episode, others):
                    yield incident

    def _party(self, party: str) -> int:
        if (name := self._content.name(party)) != party:
            self.addresses[party] = name
        return self._number(name)

    def _number(self, text: str) -> int:
        return self.names.setdefault(text, len(self.names))


def _episode_of(incident: Incident) -> Episode:
    first_s, end_s = incident.start_us // SECOND_US, incident.end_us // SECOND_US
    return Episode(tuple(incident.suspects), incident.basis, 0, first_s, end_s - 1)


def _is_slow_enough(dot: Dot, incident: Incident) -> bool:
    return incident.slow_requests > incident.failed_requests and dot.total_us >= (incident.over_us or 0)


def _add_keys(chosen: list[tuple[Dot, bool, RequestData]], sample: DotSample, room_bytes: int) -> bool:
    """Gives the batch calls their keys, as far as they fit. True if every dot can then be found by each of its keys."""
    kept, complete = sample.keys.kept(), True
    for dot, _, data in chosen:
        hashes = kept.get(rank_of(dot.total_us, dot.end_us), b"")
        if (size_bytes := len(hashes) * 4 // 3) <= room_bytes:  # in base64
            data.key_hashes, room_bytes = hashes, room_bytes - size_bytes
        complete = complete and max(1, len(data.key_hashes) // HASH_BYTES) >= dot.key_count
    return complete


def _by_worth(sample: DotSample) -> Iterator[tuple[Dot, bool]]:
    """Each dot once, and whether it is among the slowest. The groups take turns, so any first part is a fair sample."""
    slowest = sample.slowest.kept()
    taken = Counter(slowest)

    def rest(dots: list[Dot]) -> Iterator[tuple[Dot, bool]]:
        for dot in dots:
            taken[dot] -= 1
            if taken[dot] < 0:
                yield dot, False

    failed = rest(sample.failed.kept())
    ranges = [rest(dots) for group in reversed(sample.by_latency) if (dots := group.kept())]
    # The slowest and the failed each get as many turns as all the ranges together.
    turns = max(1, len(ranges))
    rounds = zip_longest(*[((dot, True) for dot in slowest)] * turns, *[failed] * turns, *ranges)
    return (each for each in chain.from_iterable(rounds) if each is not None)
