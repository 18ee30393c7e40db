"""Small logs in the wording of each release, with model-labelled answers. They run through the offline engine."""

import json
from functools import cache

import pytest

from support.offline import analysed
from support.samples import FIELD_CASES

CALLS = [
    pytest.param(path.parent, call, id=f"{path.parent.name}-{call['trace_id'][:12]}")
    for path in sorted(FIELD_CASES.glob("*/case.json"))
    for call in json.loads(path.read_text())["traces"]
]


@cache
def requests_of(case):
    return analysed(case)[0]


def without_port(name):
    return name.rpartition(":")[0] or name


@pytest.mark.parametrize(("case", "call"), CALLS)
def test_a_call_gets_its_answer(case, call):
    (request,) = [each for each in requests_of(case) if each["trace_id"] == call["trace_id"]]

    exact = {key: call[key] for key in ("total_us", "status", "outcome") if key in call} | call.get("fields", {})
    assert {key: request[key] for key in exact} == exact
    assert sum(request["phases"].values()) == request["total_us"]
    if call.get("phases"):
        held_us = sum(request["phases"].get(phase, 0) for phase in call["phases"])
        assert held_us == pytest.approx(call["dominant_us"], rel=0.1), request["phases"]
    if call.get("blame_needs_all_traces"):
        assert call["blamed_node"] in request["suspects"]
    elif "blamed_node" in call:
        assert request["culprit"] == call["blamed_node"]
    if "not_blamed" in call:
        assert request["culprit"] != call["not_blamed"]
    if "suspects" in call:
        assert sorted(map(without_port, request["suspects"])) == sorted(call["suspects"])
    assert set(call.get("tags", [])) <= request["tags"].keys()
    assert not set(call.get("not_tags", [])) & request["tags"].keys()
