"""The demo's logs must stay true for as long as it runs."""

import re
from itertools import pairwise

import pytest

from kvwatch.demo import player
from support.processes import json_lines

LAPS, LAP_S = 10, 70.05


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    target = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(player, "_ROTATE_BYTES", 1 << 30)
        player.Player(player.RECORDING, target).play_until(LAPS * LAP_S)
    return target


def test_each_of_ten_laps_has_its_stall_and_its_restart_and_names_nobody_else(logs):
    found = json_lines("incidents", logs, "--slow", "30ms")

    assert [(each["suspects"], each["cause"], each["cause_evidence"]["kind"]) for each in found] == LAPS * [
        (["ds-worker-2"], "stalled", "log_late"),
        (["ds-worker-1"], "stopped", "stopped"),
        ([], "stopped", "values_lost"),
    ]
    assert {(change["pod"], change["change"]) for each in found for change in each["changes"]} == {
        ("ds-worker-1", change) for change in ("stopped", "started", "serving")
    }


@pytest.mark.parametrize(("node", "restarts"), [(0, 0), (1, LAPS), (2, 0)])
def test_the_counters_of_resource_log_fall_only_at_a_restart(logs, node, restarts):
    columns = re.findall(r"(\S+) \|$", (logs / f"node-{node}/worker/resource.log").read_text(), re.MULTILINE)
    gets = [sum(map(int, column.split("/"))) for column in columns]

    assert len(gets) >= 6 * LAPS and sum(later < earlier for earlier, later in pairwise(gets)) == restarts
