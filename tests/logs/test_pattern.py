"""`re` is the reference: the steps may leave a line undecided, but must never decide otherwise."""

import random
import re
from collections import Counter

import pytest
from librt.vecs import vec

from kvwatch.fast.pattern import Matcher, Pattern
from kvwatch.fast.steps import NO_MATCH, UNDECIDED, Step, steps_of
from kvwatch.logs.body import ACCESS_FIELDS
from kvwatch.logs.messages import MESSAGES
from support.engine import texts_under
from support.samples import FIELD_CASES, RECORDING_NAMES, RECORDINGS

JUNK = [", cost: 7ms", ", dst=", ", src=a:1", "exceed 3ms", "9" * 21, "", *"[]}e .:\xe4\n"]


def verdict(pattern, text):
    """Whether the steps decided, once it is checked that they agree with `re`."""
    matcher, padded = Matcher(), f"1{text}1ms"
    end = matcher.follow(vec[Step](steps_of(pattern.expression)), padded.encode("latin-1"), 1, len(text) + 1)
    if end == UNDECIDED:
        return "undecided"
    expected = re.compile(pattern.expression, re.ASCII | re.DOTALL).match(padded, 1, len(text) + 1)
    if expected is None:
        assert end == NO_MATCH, (pattern.expression, text)
        return "no match"
    spans = [matcher.span(group) for group in range(1, len(expected.regs))]
    assert [(1, end), *spans] == list(expected.regs), (pattern.expression, text)
    return "match"


@pytest.fixture(scope="module")
def real_lines():
    """Each pattern with what follows its lead in real logs."""
    recorded = [text[:150_000] for name in RECORDING_NAMES for text in texts_under(RECORDINGS / name)]
    text = "\n".join(recorded + texts_under(FIELD_CASES))
    found = [(ACCESS_FIELDS, rest) for rest in re.findall(r"\| (-?\d+ \| DS_.*)", text)[::20]]
    for row in MESSAGES:
        if row.rest is not None:
            rests = re.findall(re.escape(row.lead.data.decode()) + "(.*)", text)
            found += [(row.rest, rest) for rest in rests[:600]]
    return found


def test_the_steps_decide_real_lines_as_re_does(real_lines):
    verdicts = Counter(
        verdict(pattern, text) for pattern, text in real_lines if len(vec[Step](steps_of(pattern.expression)))
    )

    assert verdicts["match"] > 5000 and verdicts["no match"] > 100
    assert verdicts["undecided"] < 0.05 * verdicts.total()


def test_the_steps_decide_damaged_lines_as_re_does(real_lines):
    chance, verdicts = random.Random(1), Counter()
    for pattern, text in real_lines:
        at = chance.randrange(len(text) + 1)
        verdicts[verdict(pattern, text[:at] + chance.choice(JUNK) + text[at + chance.choice([0, 1, 5, 999]) :])] += 1

    assert min(verdicts[kind] for kind in ("match", "no match", "undecided")) > 500


def test_every_timed_message_has_steps():
    assert [row.name for row in MESSAGES if row.timed and not steps_of(row.rest.expression)] == []


def random_expression(chance, depth=0):
    parts = []
    for _ in range(chance.randint(0, 3)):
        if depth < 2 and chance.random() < 0.35:
            inside = "|".join(random_expression(chance, depth + 1) for _ in range(chance.choice([1, 1, 2, 3])))
            parts.append(chance.choice(["(", "(?:"]) + inside + chance.choice([")", ")", ")?", "|)"]))
        else:
            atom = chance.choice(["a", "b", "ab", r"\.", ".", "[^a]", "[ab]", r"\d"])
            parts.append(atom + chance.choice(["", "", "", "*", "*", "*?", "*+", "+", "?", "{1,2}"]))
    return "".join(parts)


def test_the_steps_of_any_expression_decide_as_re_does():
    chance, verdicts = random.Random(2), Counter()
    for _ in range(3000):
        pattern = Pattern(random_expression(chance))
        verdicts.update(verdict(pattern, "".join(chance.choices("aab.1", k=chance.randrange(8)))) for _ in range(6))

    assert min(verdicts[kind] for kind in ("match", "no match")) > 1000


@pytest.mark.parametrize("expression", ["(?=a)a", "(?i:A)", "a+?", "(a)+", "a{1}", r"a\b", "b|(a)", "()" * 16])
def test_other_syntax_is_left_to_re(expression):
    pattern = Pattern(expression)

    assert len(vec[Step](steps_of(pattern.expression))) == 0
    assert Matcher().match(pattern, "a", b"a", 0, 1)
