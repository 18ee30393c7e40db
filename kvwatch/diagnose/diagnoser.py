"""The one way from a trace's events to blamed requests. The daemon, the joiner and the offline commands all use it."""

from typing import Final

from kvwatch.diagnose.blame import blame
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.trace import Diagnosis, diagnose
from kvwatch.logs.event import Access, Event
from kvwatch.logs.operations import SDK


class Diagnoser:
    """Splits each request of a trace into phases, and blames the slow and failed ones.

    It does not raise. If a trace meets a bug, its requests are still counted, without phases and tagged `truncated`.
    """

    def __init__(self, slow: SlowLimits, directory: Directory) -> None:
        self.directory: Final = directory
        self.internal_errors = 0
        self.slow: Final = slow

    def diagnose(self, events: list[Event], truncated: bool = False, claimed: bool = False) -> Diagnosis:
        """`events` share one trace id. Events without an id must come one at a time.

        `truncated` says that lines of the trace may be missing. `claimed` says that an SDK record with this id was
        counted earlier, so the worker's records in `events` are not requests of their own.
        """
        try:
            diagnosis = diagnose(events, self.slow, truncated, claimed, self.directory)
            for address, pod in diagnosis.addresses:
                self.directory.add_matched(address, pod)
            for request in diagnosis.requests:
                if request.troubled:
                    blame(request, self.directory)
        except Exception as error:
            self.internal_errors += 1
            if self.internal_errors == 1:
                from kvwatch.base.own_log import log_internal_error  # a query has no other use for the log

                log_internal_error(error, trace_id=events[0].trace_id)
            return self._count_only(events, claimed)
        return diagnosis

    def _count_only(self, events: list[Event], claimed: bool) -> Diagnosis:
        records = [event for event in events if isinstance(event, Access)]
        sdk_records = [record for record in records if record.operation.side == SDK]
        diagnosis = Diagnosis()
        diagnosis.requests = [
            request
            for record in sdk_records or records
            for request in diagnose([record], self.slow, True, claimed).requests
        ]
        return diagnosis
