"""Notices a client that appears, and a load that jumps. Without a client's logs, its load counts as its worker's."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Final, NamedTuple

import msgspec

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.base.stamps import SECOND_US
from kvwatch.changes.change import Change, ChangeKind, Rate

STEP_S: Final = 5
JUMP_FACTOR: Final = 3
MAX_PODS: Final = 10_000  # past it, the one that has been idle the longest is forgotten
_LEAST_JUMP: Final = Rate(50, 10 << 20)
_KNOWN_AFTER_STEPS: Final = 3
_LEAST_NEW_REQUESTS: Final = 3  # a client that calls now and then may have been there all along
_PEAK_KEPT: Final = 0.97  # at each step, so it halves in two minutes
_TOLD_FOR_S: Final = 30


class Load(NamedTuple):
    """The requests that ended in one second in one pod's access log. It is part of the saved state."""

    requests: int
    moved_bytes: int
    written_bytes: int
    worker: str  # at which most of them entered, if that is known
    is_client: bool


def rate_of(loads: list[Load], span_s: int) -> Rate:
    requests, moved_bytes = sum(each.requests for each in loads), sum(each.moved_bytes for each in loads)
    return Rate(round(requests / span_s, 1), moved_bytes // span_s)


def has_jumped(rate: Rate, usual: Rate) -> bool:
    requests_from = max(JUMP_FACTOR * usual.requests_per_s, usual.requests_per_s + _LEAST_JUMP.requests_per_s)
    bytes_from = max(JUMP_FACTOR * usual.bytes_per_s, usual.bytes_per_s + _LEAST_JUMP.bytes_per_s)
    return rate.requests_per_s >= requests_from or rate.bytes_per_s >= bytes_from


class _Usual(msgspec.Struct, array_like=True):
    """A pod's highest recent load. Bursts that come again and again are therefore no change."""

    peak: Rate = Rate(0, 0)
    steps: int = 0
    told_s: int = 0
    rising_s: int = 0  # if the last step ended in a jump that the next must confirm: when that began


class LoadWatch(msgspec.Struct):
    """Takes whole seconds in order. Its fields are its saved state."""

    clients: dict[str, _Usual] = {}
    workers: dict[str, _Usual] = {}  # of all requests that enter there
    step: list[tuple[int, dict[str, Load]]] = []  # the seconds of the step under way
    steps: int = 0
    unclaimed: dict[str, int] = {}  # by worker: the last step's requests that no client's log has

    def __post_init__(self) -> None:
        self.clients = BoundedMap[str, _Usual](MAX_PODS).filled(self.clients)
        self.workers = BoundedMap[str, _Usual](MAX_PODS).filled(self.workers)

    def observe(self, at_s: int, loads: dict[str, Load]) -> list[Change]:
        changes = self.finish() if self.step and self.step[0][0] // STEP_S != at_s // STEP_S else []
        self.step.append((at_s, loads))
        return changes

    def finish(self) -> list[Change]:
        """Judges the step under way."""
        by_client: dict[str, dict[int, Load]] = {}
        by_worker: dict[str, dict[int, Load]] = {}
        unclaimed: dict[str, int] = {}
        for at_s, loads in self.step:
            for pod, load in loads.items():
                if load.is_client:
                    by_client.setdefault(pod, {})[at_s] = load
                else:
                    unclaimed[pod] = unclaimed.get(pod, 0) + load.requests
                if load.worker:
                    known = by_worker.setdefault(load.worker, {}).get(at_s, Load(0, 0, 0, "", False))
                    by_worker[load.worker][at_s] = known._replace(
                        requests=known.requests + load.requests, moved_bytes=known.moved_bytes + load.moved_bytes
                    )
        changes = list(self._changes(by_client, self.clients))
        explained = {change.worker for change in changes}
        changes += [each for each in self._changes(by_worker, self.workers) if each.pod in unclaimed.keys() - explained]
        self.steps += 1 if self.step else 0
        self.step, self.unclaimed = [], unclaimed
        return changes

    def _changes(self, by_pod: Mapping[str, dict[int, Load]], known: dict[str, _Usual]) -> Iterator[Change]:
        for pod, seconds in sorted(by_pod.items()):
            usual = known[pod] = known.get(pod, _Usual())
            rate, change = _rate_from(min(seconds) // STEP_S * STEP_S, seconds), self._change(pod, seconds, usual)
            if change is not None:
                usual.told_s = min(seconds)
                yield change
            usual.steps += 1
            rising = _last_run_over(usual.peak, seconds)
            is_pending = change is None and usual.steps > _KNOWN_AFTER_STEPS and not usual.rising_s
            usual.rising_s = rising[-1] if rising and is_pending else 0
            if usual.rising_s:
                continue
            usual.peak = Rate(
                max(rate.requests_per_s, _PEAK_KEPT * usual.peak.requests_per_s),
                max(rate.bytes_per_s, round(_PEAK_KEPT * usual.peak.bytes_per_s)),
            )

    def _change(self, pod: str, seconds: dict[int, Load], usual: _Usual) -> Change | None:
        first_s, worker = min(seconds), next((each.worker for each in seconds.values() if each.worker), None)
        if not usual.steps:
            requests = sum(each.requests for each in seconds.values())
            # If its worker had as many requests without a client before, only the client's log is new.
            is_new = requests >= max(_LEAST_NEW_REQUESTS, 2 * self.unclaimed.get(worker or "", 0))
            if is_new and seconds[first_s].is_client and self.steps >= _KNOWN_AFTER_STEPS:
                rate = _rate_from(first_s, seconds)
                return Change(first_s * SECOND_US, ChangeKind.NEW_CLIENT, pod, worker=worker, rate=rate)
        is_known = usual.steps >= _KNOWN_AFTER_STEPS and first_s - usual.told_s > _TOLD_FOR_S
        if is_known and has_jumped(_rate_from(first_s // STEP_S * STEP_S, seconds), usual.peak):
            at_s = next((at_s for at_s, load in seconds.items() if _is_over(usual.peak, load)), first_s)
            rate, peak = _rate_from(at_s, seconds), Rate(round(usual.peak.requests_per_s, 1), usual.peak.bytes_per_s)
            at_us = (usual.rising_s or at_s) * SECOND_US
            return Change(at_us, ChangeKind.LOAD_ROSE, pod, worker=worker, rate=rate, usual_rate=peak)
        return None


def _is_over(peak: Rate, load: Load) -> bool:
    return has_jumped(Rate(load.requests, load.moved_bytes), peak)


def _last_run_over(peak: Rate, seconds: dict[int, Load]) -> list[int]:
    """The latest first."""
    return list(takewhile(lambda at_s: _is_over(peak, seconds[at_s]), sorted(seconds, reverse=True)))


def _rate_from(first_s: int, seconds: dict[int, Load]) -> Rate:
    """From that second to the end of its step."""
    return rate_of([load for at_s, load in seconds.items() if at_s >= first_s], STEP_S - first_s % STEP_S)
