"""What Grafana needs of a dashboard, and what kvwatch promises of one. Their queries run in test_end_to_end.py."""

import itertools
import json
import re

import pytest

from support.monitoring import DASHBOARDS, ROOT, load, panels

UNITS = {"s", "percentunit", "reqps", "ops", "short", "bytes", "Bps"}
each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=DASHBOARDS)


@each_dashboard
def test_every_panel_is_described_and_follows_the_variables(dashboard):
    for panel in panels(dashboard):
        assert panel["title"] and panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"] in UNITS
        assert panel["datasource"]["uid"] == "${datasource}"
        assert 'job="$job"' in panel["targets"][0]["expr"]


@each_dashboard
def test_every_variable_that_is_used_is_defined(dashboard):
    defined = {each["name"] for each in dashboard["templating"]["list"]}

    assert {"datasource", "job", "node"} <= defined
    assert set(re.findall(r"\$\{?([a-z]+)", json.dumps(dashboard))) <= defined


@each_dashboard
def test_no_two_panels_overlap(dashboard):
    boxes = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [
        cell
        for box in boxes
        for cell in itertools.product(range(box["x"], box["x"] + box["w"]), range(box["y"], box["y"] + box["h"]))
    ]

    assert len(cells) == len(set(cells))
    assert max(column for column, _ in cells) == 23


@each_dashboard
def test_exemplars_are_asked_for_on_a_panel_s_first_query_only(dashboard):
    assert not any(target["exemplar"] for panel in panels(dashboard) for target in panel["targets"][1:])


@pytest.mark.parametrize("name", ["kvwatch-overview", "kvwatch-phases", "kvwatch-cluster"])
def test_the_side_is_chosen_one_at_a_time(name):
    (side,) = (each for each in DASHBOARDS[name]["templating"]["list"] if each["name"] == "side")

    assert not side["multi"] and not side["includeAll"]


def test_compose_mounts_the_dashboards_where_provisioning_looks():
    (provider,) = load(ROOT / "grafana/provisioning/dashboards/kvwatch.yaml")["providers"]
    grafana = load(ROOT / "deploy/compose/compose.yaml")["services"]["grafana"]

    assert f"../../grafana/dashboards:{provider['options']['path']}:ro" in grafana["volumes"]
