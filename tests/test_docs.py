import re
from pathlib import Path

import pytest

from kvwatch.diagnose.phases import PHASES
from kvwatch.diagnose.tags import TAGS

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_the_page_on_phases_says_what_the_tables_say():
    rows = dict(re.findall(r"^\| `(\w+)`°? \|(.*)$", (ROOT / "docs/phases.md").read_text(), re.MULTILINE))

    for phase in PHASES:
        assert phase.meaning.en in rows[phase.name] and phase.check.en in rows[phase.name]
        for limits in filter(None, (phase.get, phase.set)):
            assert f"{limits.normal_ms:g} / {limits.attention_ms:g}" in rows[phase.name]
    for name, meaning in TAGS.items():
        assert meaning.en in rows[name]


def test_each_guarantee_names_a_test_that_exists():
    named = re.findall(r"`(\w+/test_\w+\.py)(?:::(\w+))?`", (ROOT / "docs/guarantees.md").read_text())

    assert len(named) > 20
    assert [each for each in named if f"def {each[1]}" not in (ROOT / "tests" / each[0]).read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)$", path.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
