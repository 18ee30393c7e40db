"""Finds who refused a failed request, or else who held a request up the longest: a pod, or a link between two."""

from typing import Final

from kvwatch.diagnose import phases, tags
from kvwatch.diagnose.directory import NAME_SEPARATOR, Directory
from kvwatch.diagnose.request import Request
from kvwatch.logs.statuses import UNANSWERED_STATUSES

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
    _name_urma_targets(request, directory)
    if request.refusers:
        _blame_refusers(request, directory)
    elif stakes := _stakes(request, directory):
        _blame_by_time(request, stakes, directory)


def _name_urma_targets(request: Request, directory: Directory) -> None:
    """A URMA line has the address of a device, which no other line need have. The request shows whose that is."""
    for bar in request.bars:
        if bar.failed_path and bar.phase in phases.URMA_PHASES and bar.owners[1] not in directory.pods:
            bar.owners = bar.failed_path = bar.owners[0], request.urma_target(bar) or bar.owners[1]


def _blame_refusers(request: Request, directory: Directory) -> None:
    names = sorted({directory.name(party) for party in request.refusers})
    request.blamed_us, request.blamed_phase = request.total_us, request.dominant_phase or ""
    request.suspects = [name for name in names if name]
    request.uncertain = len(names) > 1 or not request.suspects
    request.culprit = None if request.uncertain else names[0]


def _blame_by_time(request: Request, stakes: list[_Stake], directory: Directory) -> None:
    largest = stakes[0]
    for stake in stakes:
        if stake.took_us > largest.took_us:
            largest = stake
    request.blamed_us, request.blamed_phase = largest.took_us, _main_phase(largest)
    request.suspects, request.uncertain = largest.names(), largest.uncertain
    if largest.is_one_pod():
        rivals = _rivals(largest, stakes) or _silent_callees(request, largest, directory)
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
            if bar.phase == phases.ENTRY_KEY_WAIT or (may_be_parked and bar.phase in _MAY_BE_PARKED):
                owner, uncertain = "", False
            elif not bar.owners or "" in bar.owners:  # time on the wire to an unknown peer is not its caller's
                owner, uncertain = "", True
            else:
                owner, uncertain = directory.owner(bar.owners), bar.uncertain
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


def _silent_callees(request: Request, leader: _Stake, directory: Directory) -> list[str]:
    """Those who never answered a request that then timed out, unless the leader had used up most of its time."""
    if request.status not in UNANSWERED_STATUSES or 3 * leader.took_us >= 2 * request.total_us:
        return []
    silent = {directory.name(bar.failed_path[1]) for bar in request.bars if bar.failed_path and bar.own_us}
    return [] if leader.owner in silent else sorted(silent - {""})


def _main_phase(stake: _Stake) -> str:
    main, main_us = "", 0
    for phase, took_us in stake.by_phase_us.items():
        if took_us > main_us:
            main, main_us = phase, took_us
    return main
