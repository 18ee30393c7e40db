"""Logs of real 0.9.2 clusters. `diagnose/test_faults.py` scores their blame."""

from collections import Counter

import pytest

from kvwatch.offline.findings import findings, warnings
from support.offline import analysed
from support.samples import DATA, access_totals

RECORDINGS = sorted((DATA / "0.9.2").iterdir())


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.name)
def test_counts_are_those_of_the_access_logs_and_every_timing_is_read(recording):
    requests, survey = analysed(recording)

    counts, _ = access_totals(recording)
    assert Counter((each["op"], each["status"]) for each in requests if each["side"] == "sdk") == counts
    assert all(sum(each["phases"].values()) == each["total_us"] for each in requests)
    assert (survey.changed, warnings(survey)) == ({}, [])
    codes = [each.code for each in findings(survey)]
    assert ("sampling" in codes) == (recording.name == "sampled")
    assert ("no_rpc_breakdowns" in codes) == (recording.name != "advised")
