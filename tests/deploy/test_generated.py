"""Generated files follow the tables that they come from."""

import re
import shutil
import sys

import pytest

from kvwatch.cluster import catalogue as cluster
from kvwatch.metrics.catalogue import CATALOGUE
from support.monitoring import ROOT, RULES, tool

GENERATE = [sys.executable, "-m", "deploy.generate"]


@pytest.fixture
def copy(tmp_path):
    for name in ("kvwatch", "deploy", "grafana", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.gz", "*.so"))
    return tmp_path


def test_no_generated_file_has_drifted():
    tool(*GENERATE, "--check", cwd=ROOT)


def test_a_changed_phase_table_is_noticed_and_reaches_the_rules_and_runbooks(copy):
    table = copy / "kvwatch/words/phase.toml"
    table.write_text(table.read_text().replace("the UB link, poll thread scheduling", "the cable"))
    derived = ["deploy/prometheus/rules.yaml", "deploy/helm/kvwatch/files/rules.yaml", "docs/runbooks.md"]

    complaint = tool(*GENERATE, "--check", cwd=copy, status=1)
    assert all(f"{name} is out of date" in complaint for name in derived)
    assert "the cable" not in (copy / derived[0]).read_text()

    tool(*GENERATE, cwd=copy)
    assert all("the cable" in (copy / name).read_text() for name in derived)
    assert "the cable" in (copy / "deploy/kubernetes/prometheus-operator.yaml").read_text()


@pytest.mark.parametrize("path", [RULES, *sorted(ROOT.glob("grafana/dashboards/*.json"))], ids=lambda path: path.name)
def test_every_series_that_is_queried_is_exported_or_recorded(path):
    suffixes = {"histogram": ("_bucket", "_sum", "_count")}
    known = {each.name + end for each in CATALOGUE + cluster.CATALOGUE for end in suffixes.get(each.kind, ("",))}
    known |= {*re.findall(r"record: (\S+)", RULES.read_text()), "kvwatch:threshold:override"}

    assert set() < set(re.findall(r"kvwatch[_:][\w:]+", path.read_text())) <= known
