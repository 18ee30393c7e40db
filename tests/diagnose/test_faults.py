"""Blame on real clusters with injected faults. `benchmarks/blame.py` knows the truth from faults and access logs."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support.samples import DATA

SCRIPT = Path(__file__).parents[2] / "benchmarks/blame.py"
WITH_FAULTS = sorted(path.parent for path in DATA.glob("*/*/faults.json") if json.loads(path.read_text()))


@pytest.mark.parametrize("recording", WITH_FAULTS, ids=lambda path: path.name)
def test_a_request_that_a_fault_hurt_suspects_the_faulty_party_or_is_uncertain(recording):
    done = subprocess.run([sys.executable, SCRIPT, "--list", recording], capture_output=True, text=True, cwd=DATA)

    results = Counter((each["view"], each["result"]) for each in map(json.loads, done.stdout.splitlines()))
    assert done.returncode == 0, (results, done.stderr)
    # To be uncertain of everything would pass that, too.
    view = "all logs" if any(recording.glob("*/sdk")) else "each worker alone"
    assert results[view, "right"] > 2 * results[view, "uncertain"]
