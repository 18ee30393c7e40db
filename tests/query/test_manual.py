import re
from pathlib import Path

import pytest

from kvwatch.stats.dimensions import GROUPINGS
from support.samples import FIELD_CASES

MANUAL = Path(__file__).parents[2] / "docs" / "commands.md"
NAMED = set(re.findall(r"`([\w.-]+)", MANUAL.read_text()))


def field_names(value):
    if isinstance(value, list):
        return {name for each in value for name in field_names(each)}
    if not isinstance(value, dict):
        return set()
    return set(value) | field_names([each for each in value.values() if isinstance(each, list)])


@pytest.mark.parametrize("command", ["traces", "stats --every 1s --by thread", "freq", "check", "show 9dff"])
def test_every_json_field_is_in_the_manual(cli, command):
    objects = cli.json(*command.split(), FIELD_CASES / "clock-skew", "--utc")

    assert objects
    assert field_names(objects) - NAMED == set()


def test_every_grouping_is_in_the_manual():
    assert set(GROUPINGS) - NAMED == set()
