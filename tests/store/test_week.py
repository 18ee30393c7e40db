"""The benchmark of a week, smaller and shorter."""

import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize("kind", ["failures", "storms"])
def test_a_full_store_holds_each_incidents_proof_and_each_hours_slowest(kind):
    run = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "recorder.py"))["run"]

    (held, total), missing = run(kind, 600, 2)

    assert missing == [] and held < total / 10
