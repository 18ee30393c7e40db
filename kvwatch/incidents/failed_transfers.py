"""Names a node from explicit transport failures: two senders that fail towards one target are enough."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Final, NamedTuple

from kvwatch.incidents.seconds import Second, add, ranked
from kvwatch.incidents.significance import CALM_S, MIN_FACTOR
from kvwatch.incidents.verdict import MAX_AT_ONCE, MIN_COVER

MIN_SENDERS: Final = 2


class FailedTransfer(NamedTuple):
    """The requests of one second whose transfer from `sender` to `target` failed."""

    at_s: int
    sender: str
    target: str
    level: int
    requests: int


def unreachable(seconds: Sequence[Second]) -> list[list[FailedTransfer]]:
    """For each target that is to blame, the failures towards it, in time order."""
    failures = [
        FailedTransfer(second.at_s, symptom.broken_path[0], symptom.broken_path[1], symptom.level, count)
        for second in seconds
        for symptom, count in second.symptoms.items()
        if symptom.broken_path and symptom.broken_path[0] != symptom.broken_path[1]
    ]
    return [run for spell in _spells(failures) for group in _by_target(spell) for run in _spells(group) if _agreed(run)]


def _spells(failures: list[FailedTransfer]) -> list[list[FailedTransfer]]:
    gaps = [at for at in range(1, len(failures)) if failures[at].at_s - failures[at - 1].at_s > CALM_S]
    return [failures[first:end] for first, end in pairwise([0, *gaps, len(failures)]) if end > first]


def _agreed(failures: list[FailedTransfer]) -> bool:
    return len({failure.sender for failure in failures}) >= MIN_SENDERS


def _involvement(failures: list[FailedTransfer]) -> list[tuple[str, int]]:
    counts: dict[str, int] = {}
    for failure in failures:
        add(counts, failure.sender, failure.requests)
        add(counts, failure.target, failure.requests)
    return ranked(counts)


def _by_target(failures: list[FailedTransfer]) -> list[list[FailedTransfer]]:
    """Nobody, unless a few targets account for the failures: otherwise the fabric or the senders are at fault."""
    total = sum(failure.requests for failure in failures)
    targets: list[str] = []
    found: list[list[FailedTransfer]] = []
    rest = failures
    while rest and len(targets) < MAX_AT_ONCE:
        targets.append(_involvement(rest)[0][0])
        rest = [failure for failure in rest if targets[-1] not in (failure.sender, failure.target)]
        # What a target fails to send accuses nobody else.
        credible = [failure for failure in failures if failure.sender not in targets]
        groups = [[failure for failure in credible if failure.target == target] for target in targets]
        if not all(map(_agreed, groups)):
            break
        least = min(sum(failure.requests for failure in group) for group in groups)
        runner_up = _involvement(rest)[0][1] if rest else 0
        covered = total - sum(failure.requests for failure in rest)
        if covered >= MIN_COVER * total and least >= MIN_FACTOR * runner_up:
            found = groups
    return found
