"""The catalogue of words against the code that says them."""

import ast
import re
import subprocess
import sys
from pathlib import Path
from string import Formatter

from kvwatch.base.text import CATALOGUE, Text, joined, listed, phrase, topic
from kvwatch.changes.change import ChangeKind
from kvwatch.diagnose.phases import PHASE_NAMES
from kvwatch.diagnose.tags import TAGS
from kvwatch.incidents import resource_changes, symptoms
from kvwatch.incidents.causes import Cause, Sign
from kvwatch.incidents.episodes import Basis
from kvwatch.offline.releases import RELEASES, UNKNOWN_RELEASE
from kvwatch.stats.differences import HEAVY_CLIENT
from kvwatch.stats.dimensions import DIMENSIONS
from kvwatch.stats.estimates import BETTER, UNCLEAR, WORSE
from kvwatch.stats.runs import SHARES

SOURCE = CATALOGUE.parent
TOPICS = [path.stem for path in CATALOGUE.glob("*.toml")]
WORDS = {f"{name}.{key}": text for name in TOPICS for key, text in topic(name).items()}


def source_of(pattern):
    return "\n".join(path.read_text() for path in SOURCE.rglob(pattern))


def keys(form, *groups):
    return {form.format(name) for names in groups for name in names}


def constants_of(module):
    return [value for name, value in vars(module).items() if name.isupper() and isinstance(value, str)]


def finding_codes():
    text = (SOURCE / "offline/findings.py").read_text()
    named = [node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)]
    return {*re.findall(r'_finding\(\s*"(\w+)"', text), *(each for each in named if f"finding.{each}.text" in WORDS)}


def test_python_says_every_sentence_and_names_none_that_is_missing():
    topics = "|".join(set(TOPICS) - {"page", "alert"})
    spelt_out = set(re.findall(rf"""["']((?:{topics})\.(?!html)[\w.]+)["']""", source_of("*.py")))
    releases = [*RELEASES, UNKNOWN_RELEASE]
    needed = spelt_out.union(
        keys("change.kind.{}", ChangeKind),
        keys("compare.figure.{}", SHARES, ["p50", "p90", "p99", "typical", "mean"]),
        keys("compare.headline.{}", [WORSE, UNCLEAR, BETTER]),
        keys("dimension.{}", DIMENSIONS, [HEAVY_CLIENT]),
        keys("finding.{}.text", finding_codes()),
        keys("finding.{}.advice", finding_codes()),
        keys("finding.more_timings.{}", [each.more_timings for each in releases]),
        keys("finding.no_sampling.{}", [each.no_sampling for each in releases]),
        keys("incident.advice.{}", Cause),
        keys("incident.did.{}", Cause),
        keys("incident.sign.{}", Sign),
        keys("phase.{}.check", PHASE_NAMES),
        keys("phase.{}.meaning", PHASE_NAMES),
        keys("tag.{}", TAGS),
    )
    optional = set().union(
        keys("incident.advice_by_sign.{}", Sign),
        keys("incident.figure.{}", constants_of(resource_changes)),
        keys("incident.finding.{}", constants_of(symptoms), ["status", "deadline"]),
        keys("incident.link.{}", Cause),
        keys("incident.role.{}", ["client", "entry", "master", "data"]),
        keys("incident.unhurt.{}", Cause),
        keys("incident.what.{}", Sign, Cause, Basis),
        keys("incident.why_nobody.{}", Basis),
        keys("incident.without_culprit.{}", Sign),
    )

    assert needed - WORDS.keys() == set()
    assert {key for key in WORDS if not key.startswith(("page.", "alert."))} - needed - optional == set()


def test_the_alerts_say_every_sentence_and_name_none_that_is_missing():
    source = (Path(__file__).parent.parent / "deploy/generate/alerts.py").read_text()
    spelt_out = re.findall(r'"alert\.(\w+)"', source)
    summaries = keys("summary.{}", re.findall(r'"(Kvwatch\w+)"', source))

    assert topic("alert").keys() == {*spelt_out, *summaries, *keys("cause.{}", Cause, ["unknown"])}


def test_pages_show_every_word_and_name_none_that_is_missing():
    """A key that a template puts together is known only by its start, or by the key of which it says why."""
    templates, python = source_of("*.html"), source_of("report/*.py") + source_of("query/report_content.py")
    named = {*re.findall(r"\bw\.(\w+)", templates), *re.findall(r"\bwords\.(\w+)", source_of("*.js"))}
    quoted = set(re.findall(r"""["'](\w+)["']""", templates + python))
    starts = (*re.findall(r"""["'](\w+_)["'](?= ~|\) ~| if)""", templates), "step_")

    assert named - topic("page").keys() == set()
    assert [
        key
        for key in topic("page").keys() - named
        if key.removesuffix("_why") not in quoted and not key.startswith(starts)
    ] == []


def test_both_languages_have_the_same_plain_fields():
    """The scripts know no format after a field's name."""

    def fields(text):
        return {(name, form) for _, name, form, _ in Formatter().parse(text) if name not in (None, "s")}

    assert [key for key, text in WORDS.items() if fields(text.en) != fields(text.zh)] == []
    assert [key for key, text in WORDS.items() if any(form for _, form in fields(text.en))] == []
    assert [key for key, text in WORDS.items() if "{s}" in text.en and "{n}" not in text.en] == []


def test_counts_plurals_and_lists():
    assert phrase("incident.slow", n=1) == ("1 slow request", "1 个慢请求")
    assert phrase("incident.slow", n=1234).en == "1,234 slow requests"
    assert listed(["a", "{b}"], 2) == ("a, {b}", "a、{b}")
    assert listed("abcde", 2) == ("a, b and 3 more", "a、b（另有 3 个）")
    assert joined([Text("A.", "甲。"), Text("B.", "乙。")]) == ("A. B.", "甲。乙。")


def test_no_module_reads_the_catalogue_on_import():
    program = """if True:
        import importlib, pkgutil, kvwatch
        for module in pkgutil.walk_packages(kvwatch.__path__, "kvwatch."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
        print(kvwatch.base.text.topic.cache_info().misses)"""

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0\n"
