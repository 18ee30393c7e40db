"""resource.log and kv_resource.log together, as a real 0.9.2 worker wrote them, and with columns that have moved."""

import json

import pytest

from kvwatch.logs.parser import Parser
from kvwatch.logs.resources import resource_sample, resource_samples
from kvwatch.offline.findings import findings
from kvwatch.stats.lives import Lives
from support.driver import Driver
from support.offline import analysed
from support.samples import DATA, read

WORKER = DATA / "0.9.2/batch/node-1/worker"  # it is restarted
COLUMNS, NAMED = (read(WORKER / name).decode() for name in ("resource.log.gz", "kv_resource.log.gz"))
REPORTS = [json.loads(line)["metrics"] for line in NAMED.splitlines()]
TRUTH = [(each["shared_memory"]["memory_usage"], list(each["oc_hit_num"].values())) for each in REPORTS]


def moved(kept):
    """The layout of a later release, which has only some of the columns."""
    rows = [line.split(" | ") for line in COLUMNS.splitlines()]
    return "".join(" | ".join(row[:7] + [row[7 + at] for at in kept]) + " |\n" for row in rows)


LATER = moved([0, 1, 2, 3, 4, 10, 11, 12, 13, 18, 19, 21, 22, 23])


def values(samples):
    return [(each.memory_used_bytes, list(each.gets.values())) for each in samples]


def write(directory, columns, named):
    for name, text in (("resource.log", columns), ("kv_resource.log", named)):
        if text:
            (directory / name).write_text(text)
    return directory


BOTH_OR_ONE = pytest.mark.parametrize(
    ("columns", "named"), [(COLUMNS, NAMED), (COLUMNS, ""), ("", NAMED), (LATER, NAMED)], ids=range(4)
)


@BOTH_OR_ONE
def test_each_report_is_read_once_offline(tmp_path, columns, named):
    _, survey = analysed(write(tmp_path, columns, named))

    samples = resource_samples(survey.resources)
    assert values(samples) == TRUTH
    assert {name for each in samples for name in each.pools} == {"master_async"}  # brpc has no other pool
    assert survey.stray_lines == 0
    assert "unknown_resource_layout" not in [each.code for each in findings(survey)]


@BOTH_OR_ONE
def test_each_report_is_read_once_live(tmp_path, columns, named):
    reader = Driver(write(tmp_path, columns, named)).wait(3).reader

    assert values(resource_samples(reader.take_resources())) == TRUTH
    assert reader.parser.stray_lines == 0


@pytest.mark.parametrize(
    "columns", [LATER, moved([0, 2, 3, 4, 12, 21]), moved([0, 1, 2, 3, 4, 12, 13, 21, 22, 23, 23])]
)
def test_an_unknown_layout_is_reported_and_gives_no_value(tmp_path, columns):
    _, survey = analysed(write(tmp_path, columns, ""))

    assert [each.has_values for each in resource_samples(survey.resources)] == [False] * len(REPORTS)
    assert "ds-worker-1" in next(each.text.en for each in findings(survey) if each.code == "unknown_resource_layout")


def test_a_later_version_of_the_named_report_gives_no_value(tmp_path):
    _, survey = analysed(write(tmp_path, "", NAMED.replace('"v0"', '"v1"')))

    assert [each.has_values for each in resource_samples(survey.resources)] == [False] * len(REPORTS)


def test_a_restart_under_the_same_pid_is_no_stall_when_the_columns_have_moved():
    parser, lives = Parser(), Lives(10, 1000)
    parser.parse(LATER)
    parser.parse(NAMED)
    samples = [resource_sample(*record) for record in parser.resources]
    lives.add_samples(each._replace(pid=min(each.pid, 1)) for each in samples)

    first_s, last_s = (pick(each.at_us for each in samples) / 1e6 for pick in (min, max))
    assert lives.absence("ds-worker-1", first_s, last_s - 1, last_s).kind == "restarted"
