import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def test_each_guarantee_names_a_test_that_exists():
    named = re.findall(r"`(\w+/test_\w+\.py)(?:::(\w+))?`", (ROOT / "docs/limits.md").read_text())

    assert len(named) > 20
    assert [each for each in named if f"def {each[1]}" not in (ROOT / "tests" / each[0]).read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)$", path.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_index_leads_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", (ROOT / "docs/README.md").read_text()))

    assert linked | {"README.md"} == {str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md")}


def test_the_architecture_page_lists_every_package_with_files_that_exist():
    rows = re.findall(r"(?m)^\| `(\w+)` \|.*\| (`.*`) \|$", (ROOT / "docs/architecture.md").read_text())
    files = [ROOT / "kvwatch" / package / name for package, cell in rows for name in re.findall(r"`(.*?)`", cell)]

    assert {package for package, _ in rows} == {path.parent.name for path in ROOT.glob("kvwatch/*/__init__.py")}
    assert [path for path in files if not path.exists()] == []
