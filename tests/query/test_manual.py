import re
from pathlib import Path

import pytest

from kvwatch.stats.dimensions import GROUPINGS
from support.samples import FIELD_CASES

PAGES = [Path(__file__).parents[2] / "docs" / name for name in ("commands.md", "comparing.md", "sharing.md")]
NAMED = {name for page in PAGES for name in re.findall(r"`([\w.-]+)", page.read_text())}


def field_names(value):
    if isinstance(value, list):
        return {name for each in value for name in field_names(each)}
    if not isinstance(value, dict):
        return set()
    return set(value) | field_names([each for each in value.values() if isinstance(each, list)])


@pytest.mark.parametrize(
    "command",
    [
        "traces",
        "stats --every 1s --by thread,peer",
        "freq",
        "check",
        "show 9dff",
        "worker 10.77.1.20 --at +1s",
        "compare --split +1s",
    ],
)
def test_every_json_field_is_in_the_manual(cli, command):
    objects = cli.json(*command.split(), FIELD_CASES / "clock-skew", "--utc")

    assert objects
    assert {
        re.sub(r"^(errors|misses|missing_keys|p\d\d|typical|mean)_(?=before|after|low|high|change)", "F_", name)
        for name in field_names(objects)
    } - NAMED == set()


def test_every_grouping_is_in_the_manual():
    assert set(GROUPINGS) - NAMED == set()
