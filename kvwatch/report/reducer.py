"""What `kvwatch report` gathers of each request, as a reducer for the offline engine."""

from typing import Any

from kvwatch.diagnose.request import Request
from kvwatch.incidents.second_counts import SecondCounts
from kvwatch.report.limits import REPORT
from kvwatch.report.report_stats import ReportStats


class ReportReducer:
    def __init__(self, top_n: int) -> None:
        self.tally = ReportStats(REPORT, top_n)
        self.trouble = SecondCounts()

    def wants_detail(self, request: Request) -> bool:
        return self.tally.top.wants_detail(request)

    def observe(self, request: Request) -> None:
        self.tally.add(request)
        self.trouble.observe(request)

    def merge(self, other: "ReportReducer") -> None:
        self.tally.merge(other.tally)
        self.trouble.merge(other.trouble)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.tally, self.trouble)


def _unpickle(tally: ReportStats, trouble: SecondCounts) -> ReportReducer:
    reducer = ReportReducer(0)
    reducer.tally, reducer.trouble = tally, trouble
    return reducer
