"""Counts for each pair of nodes: who called whom, who waited on whom, and who wrote to whom over URMA."""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose.phases import DATA_URMA, ENTRY_URMA, URMA_PHASES
from kvwatch.diagnose.request import Request
from kvwatch.report.limits import MAX_NAME_CHARS

# One column stands for all clients, since each is only ever a suspect of its own requests.
OWN_CLIENT: Final = " | own client"


@mypyc_attr(serializable=True)
class PairCounts:
    """A number for each pair of names. Once `limit` pairs are held, further pairs are left out, and `full` is set."""

    def __init__(self, limit: int) -> None:
        self.rows: dict[str, dict[str, int]] = {}
        self.full = False
        self._room = limit

    def add(self, one: str, other: str, amount: int) -> None:
        row = self.rows.get(one)
        if row is not None and other in row:
            row[other] += amount
        elif self._room > 0 and len(one) <= MAX_NAME_CHARS and len(other) <= MAX_NAME_CHARS:
            self._room -= 1
            self.rows.setdefault(one, {})[other] = amount
        else:
            self.full = True

    def merge(self, other: "PairCounts") -> None:
        self.full = self.full or other.full
        for one, row in other.rows.items():
            for name, amount in row.items():
                self.add(one, name, amount)


@mypyc_attr(serializable=True)
class Pairs:
    """The pairs of one side. A request's caller is its entry worker or, if none was seen, its client."""

    def __init__(self, limit: int) -> None:
        self.calls = PairCounts(limit)  # requests, by caller and the peer that they called
        self.waits = PairCounts(limit)  # slow and failed requests, by caller and suspect
        # By writer and target. Only slow and failed requests have the steps that name them.
        self.urma_writes = PairCounts(limit)
        self.urma_failures = PairCounts(limit)
        self.urma_us = PairCounts(limit)
        self.urma_unplaced = 0  # kept requests with URMA time that were read without their steps

    def add(self, request: Request) -> None:
        caller = request.node or request.client or ""
        for address in request.peers:
            self.calls.add(caller, address, 1)
        if not request.troubled:
            return
        for suspect in request.suspects:
            # The caller's own end of a slow link says nothing new, and would fill the diagonal.
            if suspect != caller or len(request.suspects) == 1:
                self.waits.add(caller, OWN_CLIENT if suspect == request.client != request.node else suspect, 1)
        if not request.bars and has_urma(request):
            self.urma_unplaced += 1
        for bar in request.bars:
            if bar.phase in URMA_PHASES and bar.owners:
                writer, target = bar.owners[0], bar.failed_path[-1] if bar.failed_path else request.urma_target(bar)
                self.urma_writes.add(writer, target, 1)
                self.urma_us.add(writer, target, bar.took_us)
                if bar.failed_path:
                    self.urma_failures.add(writer, target, 1)

    def merge(self, other: "Pairs") -> None:
        self.calls.merge(other.calls)
        self.waits.merge(other.waits)
        self.urma_writes.merge(other.urma_writes)
        self.urma_failures.merge(other.urma_failures)
        self.urma_us.merge(other.urma_us)
        self.urma_unplaced += other.urma_unplaced


def has_urma(request: Request) -> bool:
    return request.took_us(DATA_URMA) > 0 or request.took_us(ENTRY_URMA) > 0
