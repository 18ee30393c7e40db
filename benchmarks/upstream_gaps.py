"""Lists what each release of the datasystem can log, and kvwatch does not know.

    python benchmarks/upstream_gaps.py CHECKOUT [REF...]

CHECKOUT is a git repository of the datasystem. By default every tag from 0.8.1.rc17 on is read, and master.
The script writes an example of each logging statement, and gives it to kvwatch's own parser. So it stays
true when the tables change. It exits with status 1 if it finds a gap.
"""

import argparse
import functools
import itertools
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from kvwatch.diagnose.latency_summary import KEY_NAMES
from kvwatch.logs.drift import is_background
from kvwatch.logs.parser import Parser
from kvwatch.logs.statuses import STATUS_NAMES, UNANSWERED_CODE_TEXTS, UNANSWERED_STATUSES
from log_statements import Statement, statements

OLDEST_TAG = "v0.8.1.rc17"
SOURCES = "src/datasystem"
OPERATIONS = f"{SOURCES}/common/log/access_point.def"
STATUS_NUMBERS = "include/datasystem/utils/status.h"
STATUS_TEXTS = f"{SOURCES}/common/util/status_code.def"
SUMMARY_KEYS = f"{SOURCES}/common/log/latency_phase.cpp"

# Wider than the parser's own test for a timing, so that a maintainer also sees what the parser would pass over.
_MEASURED = re.compile(r"(?i)(cost|elapsed|latency|took|takes|spent|duration)[\w ()\[:=]{0,16}\{\}|\{\} ?millisecond")


class Gap(NamedTuple):
    kind: str
    what: str


class Repository:
    """Reads files by their blob id. Most files are the same in many tags, so each blob is examined once."""

    def __init__(self, path: str) -> None:
        self._git = ["git", "-C", path]
        self._reader = subprocess.Popen([*self._git, "cat-file", "--batch"], stdin=PIPE, stdout=PIPE, stderr=DEVNULL)

    def git(self, *arguments: str) -> str:
        done = subprocess.run([*self._git, *arguments], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"git {' '.join(arguments)}: {done.stderr.strip()}")
        return done.stdout

    def releases(self) -> list[str]:
        tags = [tag for tag in self.git("tag").split() if _release_order(tag) >= _release_order(OLDEST_TAG)]
        return [*sorted(tags, key=_release_order), "master"]

    def blobs(self, ref: str) -> dict[str, str]:
        """The blob id of each file, by path."""
        listing = self.git("ls-tree", "-r", ref, SOURCES, STATUS_NUMBERS).splitlines()
        return {path: about.split()[2] for about, path in (line.split("\t") for line in listing)}

    def text(self, blob: str | None) -> str:
        if blob is None:
            return ""
        self._reader.stdin.write(f"{blob}\n".encode())
        self._reader.stdin.flush()
        size_bytes = self._reader.stdout.readline().split()[-1]
        if not size_bytes.isdigit():
            sys.exit(f"the repository lacks the blob {blob}; clone it in full")
        return self._reader.stdout.read(int(size_bytes) + 1).decode("latin-1")

    def close(self) -> None:
        self._reader.communicate()


def _release_order(tag: str) -> list[float]:
    """v0.9.0 comes after v0.9.0.rc2."""
    numbers = [float(number) for number in re.findall(r"\d+", tag)]
    return numbers if "rc" in tag else [*numbers, float("inf")]


def _parse(parser: Parser, source: str, level: str, body: str) -> tuple[bool, bool]:
    """Whether the parser knows the record, and whether it would warn of a changed message."""
    changed = sum(parser.changed.values())
    events = parser.parse(f"2026-05-10T02:00:00.000000 | {level} | {source}:1 | pod | 1:1 | trace |  | {body}\n")
    return bool(events) and events[0].type.name != "other", sum(parser.changed.values()) > changed


def _is_gap(parser: Parser, statement: Statement) -> bool:
    has_slow_prefix = statement.macro.startswith(("PLOG", "SLOW_LOG"))
    prefix = "[SLOW LOG] " if has_slow_prefix else ""
    known, warns = _parse(parser, "source.cpp", statement.level, f" {prefix}{statement.example}")
    is_timing = has_slow_prefix or "exceed 3ms" in statement.example or _MEASURED.search(statement.fixed_text)
    return warns or (bool(is_timing) and not known and not is_background(statement.example))


def _table_gaps(parser: Parser, operations: str, numbers: str, texts: str, summary: str) -> Iterator[Gap]:
    for name in re.findall(r"(?m)^ACCESS_RECORDER_KEY_DEF\((\w+), (?!REQUEST_OUT)", operations):
        known, warns = _parse(parser, "access_recorder.cpp", "I", f"0 | {name} | 100 | 0 | {{}} | ")
        if warns or not known:
            yield Gap("operation", name)
    text_by_name = dict(re.findall(r'STATUS_CODE_DEF\((\w+),\s*"([^"]*)"', texts))
    for name, number in re.findall(r"\b(K_\w+) = (\d+)", numbers):
        text = text_by_name.get(name, "")
        # Texts matter only where they tell that no answer came.
        text_is_right = (int(number) in UNANSWERED_STATUSES) == (text in UNANSWERED_CODE_TEXTS)
        if STATUS_NAMES.get(int(number)) != name or not text_is_right:
            yield Gap("status", f'{number} {name} "{text}"')
    for key in re.findall(r'"(\w+\.\w+\.\w+)"', summary):
        if key not in KEY_NAMES:
            yield Gap("latencySummary key", key)


def find_gaps(repository: Repository, refs: list[str]) -> tuple[dict[Gap, list[str]], dict[Gap, str]]:
    """The refs that have each gap, and for a message its place in the last of them."""
    parser = Parser()

    @functools.cache
    def unknown_statements(blob: str) -> list[Statement]:
        return [each for each in statements(repository.text(blob)) if _is_gap(parser, each)]

    refs_by_gap: dict[Gap, list[str]] = defaultdict(list)
    places: dict[Gap, str] = {}
    for ref in refs:
        blobs = repository.blobs(ref)
        tables = [repository.text(blobs.get(path)) for path in (OPERATIONS, STATUS_NUMBERS, STATUS_TEXTS, SUMMARY_KEYS)]
        if not all(tables[:3]):
            sys.exit(f"{ref} lacks {OPERATIONS}, {STATUS_NUMBERS} or {STATUS_TEXTS}; have they moved?")
        gaps = set(_table_gaps(parser, *tables))
        for path, blob in blobs.items():
            for statement in unknown_statements(blob) if path.endswith((".cpp", ".h")) else ():
                gaps.add(gap := Gap("message", statement.example.replace("\n", "\\n")))
                places[gap] = f"{path}:{statement.line}"
        for gap in gaps:
            refs_by_gap[gap].append(ref)
    return refs_by_gap, places


def _as_ranges(some: list[str], refs: list[str]) -> str:
    runs = [list(run) for has_it, run in itertools.groupby(refs, some.__contains__) if has_it]
    return ", ".join(run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout")
    parser.add_argument("refs", nargs="*", metavar="ref")
    arguments = parser.parse_args()
    repository = Repository(arguments.checkout)
    refs = arguments.refs or repository.releases()
    refs_by_gap, places = find_gaps(repository, refs)
    repository.close()
    for gap, having in sorted(refs_by_gap.items()):
        print(f"{gap.kind}: {gap.what}\n    in {_as_ranges(having, refs)}", *filter(None, [places.get(gap)]), sep="; ")
    for ref in refs:
        print(f"{ref}: {sum(ref in having for having in refs_by_gap.values())} gaps")
    return 1 if refs_by_gap else 0


if __name__ == "__main__":
    sys.exit(main())
