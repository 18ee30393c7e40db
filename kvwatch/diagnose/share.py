"""A phase's share of one request, in the form that is quickest to add up."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from kvwatch.diagnose.phases import HOPS, PHASES

META_HOP: Final = HOPS[0]
DATA_HOP: Final = HOPS[1]


class Account:
    """A phase. `number` is its place in PHASES, so that a list can stand in for a dictionary of phases."""

    __slots__ = ("name", "number", "on_meta_hop", "on_data_hop", "remainder")

    def __init__(self, number: i64) -> None:
        phase = PHASES[number]
        self.name: Final = phase.name
        self.number: Final = number
        self.on_meta_hop: Final = phase.hop == META_HOP
        self.on_data_hop: Final = phase.hop == DATA_HOP
        self.remainder: Final = phase.remainder


ACCOUNTS: Final = {phase.name: Account(number) for number, phase in enumerate(PHASES)}


@mypyc_attr(acyclic=True)
class Share:
    __slots__ = ("account", "took_us")

    def __init__(self, account: Account, took_us: int) -> None:
        self.account: Final = account
        self.took_us = took_us


def share_in(shares: vec[Share], phase: str) -> Share | None:
    """`phase` is one of the constants in `phases`."""
    for share in shares:
        if share.account.name is phase:
            return share
    return None


def with_time(shares: vec[Share], phase: str, took_us: i64) -> vec[Share]:
    share = share_in(shares, phase)
    if share is None:
        return append(shares, Share(ACCOUNTS[phase], took_us))
    share.took_us += took_us
    return shares


def hops_us(shares: vec[Share]) -> tuple[int, int]:
    """The time on the meta hop, and that on the data hop."""
    meta_us = data_us = 0
    for share in shares:
        if share.account.on_meta_hop:
            meta_us += share.took_us
        elif share.account.on_data_hop:
            data_us += share.took_us
    return meta_us, data_us
