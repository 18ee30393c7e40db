import json

import pytest

from support.engine import requests_in, requests_under
from support.samples import FIELD_CASES

CALLS = [
    pytest.param(path.parent, call, id=f"{path.parent.name}-{call['trace_id'][:8]}")
    for path in sorted(FIELD_CASES.glob("*/case.json"))
    for call in json.loads(path.read_text())["traces"]
]


def requests_of(case):
    extracts = {path.name: path for path in case.glob("extracts/*/*")}
    if not extracts:
        return requests_under(case)
    return requests_in([path.read_text("latin-1") for path in extracts.values()])  # grep's prefixes are skipped


@pytest.mark.parametrize(("case", "call"), CALLS)
def test_a_call_gets_its_outcome_its_dominant_phase_and_its_culprit(case, call):
    (request,) = [each for each in requests_of(case) if each.trace_id == call["trace_id"]]

    assert (request.total_us, request.status, request.outcome) == (call["total_us"], call["status"], call["outcome"])
    assert sum(request.phases.values()) == request.total_us
    if call.get("phases"):
        held_us = sum(request.phases.get(phase, 0) for phase in call["phases"])
        assert held_us == pytest.approx(call["dominant_us"], rel=0.1)
    if call.get("blame_needs_all_traces"):
        assert call["blamed_node"] in request.suspects
    else:
        assert request.culprit == call["blamed_node"]
