"""Finds who held up a slow or failed request the longest: a pod, or a link between two."""

from typing import Final

from kvwatch.diagnose import phases, tags
from kvwatch.diagnose.directory import NAME_SEPARATOR, Directory
from kvwatch.diagnose.request import Request

# With a caller that agreed to wait for a key, time here may be that wait, unlogged.
_MAY_BE_PARKED: Final = frozenset({phases.ENTRY_PROCESS, phases.ENTRY_RPC, phases.RESPONSE_DELAY})


class _Stake:
    """The time in one request that belongs to the same pods. If `uncertain`, it may be any one of theirs."""

    def __init__(self, owner: str, uncertain: bool) -> None:
        self.owner: Final = owner
        self.uncertain: Final = uncertain
        self.took_us = 0
        self.by_phase_us: Final[dict[str, int]] = {}

    def names(self) -> list[str]:
        return [name for name in self.owner.split(NAME_SEPARATOR) if name]

    def is_one_pod(self) -> bool:
        return bool(self.owner) and NAME_SEPARATOR not in self.owner and not self.uncertain


def blame(request: Request, directory: Directory) -> None:
    """Fills in the suspects. A pod that surely owns more time than any other pod or link is also the culprit."""
    if tags.TRUNCATED in request.tags:
        return  # dropped lines would pass for their parent's time
    stakes = _stakes(request, directory)
    if not stakes:
        return
    largest = stakes[0]
    for stake in stakes:
        if stake.took_us > largest.took_us:
            largest = stake
    request.blamed_us, request.blamed_phase = largest.took_us, _main_phase(largest)
    request.suspects, request.uncertain = largest.names(), largest.uncertain
    if largest.is_one_pod():
        rivals = _rivals(largest, stakes)
        # An unread line might give all the other time to one owner. Only a majority is safe from that.
        may_be_overtaken = tags.UNREAD_TIMING in request.tags and 2 * largest.took_us < request.total_us
        if rivals or may_be_overtaken:
            request.suspects, request.uncertain = sorted([largest.owner, *rivals]), True
        else:
            request.culprit = largest.owner


def _stakes(request: Request, directory: Directory) -> list[_Stake]:
    may_be_parked = request.may_wait and not request.took_us(phases.ENTRY_KEY_WAIT)
    stakes: dict[str, _Stake] = {}
    for bar in request.bars:
        if bar.own_us:
            owner = directory.owner(() if may_be_parked and bar.phase in _MAY_BE_PARKED else bar.owners)
            uncertain = bar.uncertain and bool(owner)
            key = owner + 2 * NAME_SEPARATOR if uncertain else owner
            stake = stakes.get(key)
            if stake is None:
                stake = stakes[key] = _Stake(owner, uncertain)
            stake.took_us += bar.own_us
            stake.by_phase_us[bar.phase] = stake.by_phase_us.get(bar.phase, 0) + bar.own_us
    return list(stakes.values())


def _rivals(leader: _Stake, stakes: list[_Stake]) -> list[str]:
    """The pods that would own more than the leader if the uncertain time were theirs."""
    if not any(stake.uncertain for stake in stakes):
        return []
    at_most_us: dict[str, int] = {}
    for stake in stakes:
        if stake.uncertain or stake.is_one_pod():
            for name in stake.names():
                at_most_us[name] = at_most_us.get(name, 0) + stake.took_us
    return [name for name, took_us in at_most_us.items() if name != leader.owner and took_us > leader.took_us]


def _main_phase(stake: _Stake) -> str:
    main, main_us = "", 0
    for phase, took_us in stake.by_phase_us.items():
        if took_us > main_us:
            main, main_us = phase, took_us
    return main
