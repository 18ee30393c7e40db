"""The log generator says what it is told to, so that tests built on it mean what they say."""

import pytest

from support.engine import requests_under
from support.synthetic import QUICK_US, Cluster, steady_clock

GET_AND_SET = [(op, phase) for op in ("get", "set") for phase in QUICK_US if op == "get" or "data" not in phase]


@pytest.mark.parametrize(("op", "phase"), GET_AND_SET)
def test_a_slow_phase_comes_back_with_its_time(tmp_path, op, phase):
    cluster = Cluster(tmp_path, clock=steady_clock())
    getattr(cluster, op)(0, **{"entry_process": 600} | {phase: 12_000})  # so that the SDK times its RPC
    cluster.flush()

    (request,) = requests_under(tmp_path)

    assert (request.side, request.op, request.outcome) == ("sdk", op, "ok")
    assert 12_000 <= request.phases[phase] <= 12_400  # quick phases print no line, and stay in the one around them


def test_a_quick_request_prints_no_slow_only_line(tmp_path):
    cluster = Cluster(tmp_path, sdk=False, clock=steady_clock())
    cluster.get(0)
    cluster.flush()

    (request,) = requests_under(tmp_path)

    assert (request.side, request.phases) == ("worker", {"entry_process": 180, "data_rpc": 130})
    assert not any("PLOG" in path.read_text() for path in tmp_path.rglob("*.log"))
