# SHIM
"""The phases' shares of one request, in the form that is quickest to add up."""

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
_BY_NUMBER: Final = vec[Account](ACCOUNTS.values())
_USUAL_PHASES: Final = 12


@mypyc_attr(acyclic=True)
class Shares:
    """Time by phase, in the order in which the phases came up. A phase must be one of the constants in `phases`."""

    __slots__ = ("count", "_figures")

    def __init__(self) -> None:
        self.count: i64 = 0
        self._figures = vec[i64](capacity=2 * _USUAL_PHASES)  # each phase's number, and then its time

    def account(self, at: i64) -> Account:
        return _BY_NUMBER[self._figures[2 * at]]

    def took_us(self, at: i64) -> i64:
        return self._figures[2 * at + 1]

    def figures(self) -> tuple[int, ...]:
        return tuple(self._figures)

    def add(self, phase: str, took_us: i64) -> None:
        at = self._find(phase)
        if at < 0:
            self._figures = append(append(self._figures, ACCOUNTS[phase].number), took_us)
            self.count += 1
        else:
            self._figures[2 * at + 1] += took_us

    def of(self, phase: str) -> i64:
        at = self._find(phase)
        return self.took_us(at) if at >= 0 else i64(0)

    def hops_us(self) -> tuple[i64, i64]:
        """The time on the meta hop, and that on the data hop."""
        meta_us: i64 = 0
        data_us: i64 = 0
        for at in range(self.count):
            if self.account(at).on_meta_hop:
                meta_us += self.took_us(at)
            elif self.account(at).on_data_hop:
                data_us += self.took_us(at)
        return meta_us, data_us

    def _find(self, phase: str) -> i64:
        for at in range(self.count):
            if self.account(at).name is phase:
                return at
        return -1


NO_SHARES: Final = Shares()  # shared, and never changed
