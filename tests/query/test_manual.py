import re
from pathlib import Path

import pytest

from kvwatch.stats.dimensions import GROUPINGS
from support.samples import FIELD_CASES

DOCS = Path(__file__).parents[2] / "docs"
FIGURE = r"^(errors|misses|missing_keys|p\d\d|typical|mean)_(?=before|after|low|high|change)"


def section(page, heading):
    return (DOCS / page).read_text().split(f"\n## {heading}\n")[1].partition("\n## ")[0]


def quoted(text):
    return set(re.findall(r"`(\w+)`", text))


def entries(command):
    """Each name that begins an entry in the command's section, with the names in the rest of that entry."""
    found = re.findall(r"(?m)^- (`[^:]+`): (.*(?:\n  .*)*)", section("json.md", command))
    return {name: quoted(rest) for names, rest in found for name in quoted(names)}


def undocumented(each, documented):
    """A field needs an entry of its own. Those of a `kind`, or of a list's objects, must stand in that one's entry."""
    if "kind" in each:
        return {f"{each['kind']}.{name}" for name in set(each) - {"kind"} - documented[each["kind"]]}
    missing = {re.sub(FIGURE, "F_", name) for name in each} - set(documented)
    for name, value in each.items():
        if isinstance(value, list):
            inner = {field for item in value if isinstance(item, dict) for field in item}
            missing |= {f"{name}.{field}" for field in inner - documented.get(name, set())}
    return missing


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
def test_every_json_field_is_in_the_section_of_its_command(cli, command):
    name = command.split()[0]
    inherited = {"show": entries("traces"), "stats": {"thread": set(), "peer": set()}}  # as their sections say
    documented = inherited.get(name, {}) | entries(name)

    objects = cli.json(*command.split(), FIELD_CASES / "clock-skew", "--utc")

    assert objects
    assert {field for each in objects for field in undocumented(each, documented)} == set()


def test_the_table_of_groups_has_exactly_the_groupings():
    first_cells = re.findall(r"(?m)^\| (`.*?) \|", section("commands.md", "Groups"))

    assert quoted(" ".join(first_cells)) == {*GROUPINGS, "phase"}
