"""Scores the blame of single requests on recordings whose faults are known, by op.

    python benchmarks/blame.py RECORDING...

A request was *hurt* if it ran during a fault, and failed or took over twice the P99 of its op in calm times, and 20 ms
more than that P99. Requests go on failing for a while after a new start, and after URMA errors, so those count too.
Each hurt request is one of these:

    right      the faulty party is among its suspects; for a bad link, both ends are
    uncertain  it is not, and the request says that it is uncertain
    wrong      it has another culprit
    missed     anything else, such as another link

It fails if under 98 % are right or uncertain, or if 0.5 % are wrong, from all logs or from each worker's logs alone.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from faults import Call, Fault, calls_in, faults_of, kvwatch, pods_by_address

ALL_LOGS, ONE_WORKER = "all logs", "each worker alone"
RESULTS = ("right", "uncertain", "wrong", "missed")
FAIR_TARGET, WRONG_LIMIT = 0.98, 0.005
LEAST_DELAY_S = 0.02
RECOVERY = timedelta(seconds=40)
LINGERING = ("restart", "bounce", "urma-fail")


def hurt_calls(calls: list[Call], faults: list[Fault]) -> Iterator[tuple[Call, list[Fault]]]:
    """Each with the faults that may have hurt it. A call that a fault with no victim overlaps is left out."""
    calm_s = defaultdict(list)
    for call in calls:
        if not call.failed and not any(fault.overlaps(call.start, call.end) for fault in faults):
            calm_s[call.op].append(call.took_s)
    p99_s = {op: sorted(some)[len(some) * 99 // 100] for op, some in calm_s.items()}
    for call in calls:
        usual_s = p99_s.get(call.op, max(p99_s.values()))
        if call.failed or call.took_s > max(2 * usual_s, usual_s + LEAST_DELAY_S):
            during = [fault for fault in faults if _may_hurt(fault, call)]
            if during and all(fault.victims for fault in during):
                yield call, during


def _may_hurt(fault: Fault, call: Call) -> bool:
    lingers = fault.kind in LINGERING and call.failed
    return call.end > fault.start and call.start < fault.end + lingers * RECOVERY


def result_of(request: dict, faults: list[Fault], pods: dict[str, str]) -> str:
    suspects = {pods.get(suspect, suspect) for suspect in request["suspects"]}
    culprit = pods.get(request["culprit"], request["culprit"])
    # A call that got no answer over a bad link is blamed on its far end.
    if any(fault.is_among(suspects) or (culprit in fault.victims and culprit != request["node"]) for fault in faults):
        return "right"
    return "uncertain" if request["uncertain"] else "wrong" if culprit else "missed"


def scored(recording: Path) -> Iterator[tuple[str, str, dict]]:
    """The view, the result and kvwatch's answer, for each hurt request."""
    faults, pods = faults_of(recording), pods_by_address(recording)
    views = [(ALL_LOGS, "node-*/sdk*/*access*", [recording])] * any(recording.glob("node-*/sdk*"))
    for view, access_logs, paths in [*views, (ONE_WORKER, "node-*/worker/access*", recording.glob("node-*/worker"))]:
        requests = {
            (each["trace_id"], each["end"]): each for path in paths for each in kvwatch("traces", path, "--slow", "1ms")
        }
        for call, during in hurt_calls(calls_in(recording, access_logs), faults):
            request = requests[call.trace_id, call.end.isoformat(timespec="microseconds")]
            yield view, result_of(request, during, pods), request


def is_on_target(counts: Counter) -> bool:
    fair = counts["right"] + counts["uncertain"]
    return fair >= FAIR_TARGET * counts.total() and counts["wrong"] < WRONG_LIMIT * counts.total()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--list", action="store_true", help="print each hurt request as JSON, in place of the table")
    options = parser.parse_args()
    totals = defaultdict(lambda: defaultdict(Counter))
    for recording in options.recordings:
        for view, result, request in scored(recording):
            totals[view][request["op"]][result] += 1
            if options.list:
                print(json.dumps({"recording": recording.name, "view": view, "result": result} | request))
    for by_op in totals.values():
        by_op["all"] = sum(by_op.values(), Counter())
    for view, by_op in [] if options.list else totals.items():
        print(f"\n{view:17}", *(f"{column:>9}" for column in ("hurt", *RESULTS)))
        for op, counts in by_op.items():
            print(f"{op:17}", *(f"{count:9}" for count in (counts.total(), *(counts[each] for each in RESULTS))))
    sys.exit(not all(is_on_target(by_op["all"]) for by_op in totals.values()))


if __name__ == "__main__":
    main()
