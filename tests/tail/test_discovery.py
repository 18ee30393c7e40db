import glob
import os

import pytest

from kvwatch.tail import discovery
from kvwatch.tail.discovery import Walk, find_logs
from support.lines import append

FILES = ["a/access.log", "a/deep/er/access.log", "a/.hidden/access.log", "b/x.log", "b/.y.log", "b/[z].log", "top.log"]


@pytest.fixture
def root(tmp_path, monkeypatch):
    append(tmp_path / "logs", dict.fromkeys(FILES, "x"))
    append(tmp_path, {"beside/access.log": "x"})
    monkeypatch.chdir(tmp_path / "logs")
    return tmp_path / "logs"


def found(root, *patterns):
    return sorted(os.path.relpath(path, root) for path, _ in find_logs(list(patterns)).files.values())


@pytest.mark.parametrize(
    "pattern",
    ["*", "*/", "*/*.log", "**/*.log", "**/access.log", "a/**/e?/*", "*/.*", "[ab]/[!a]*", "./b/../*.log", "no/*",
     "**/deep", "b/[[]z].log"],
)  # fmt: skip
@pytest.mark.parametrize("absolute", [False, True])
def test_a_pattern_matches_what_the_standard_library_matches(root, pattern, absolute):
    pattern = f"{root}/{pattern}" if absolute else pattern

    assert Walk().expand(pattern) == sorted(each.rstrip("/") for each in glob.glob(pattern, recursive=True))


@pytest.mark.parametrize("pattern", ["**/*.log", "**/**/**/*.log", "**", "."])
def test_links_that_loop_change_nothing(root, pattern):
    clean = found(root, pattern)
    links = {"a/up": "..", "a/deep/up": "../..", "b/out": "../..", "b/all": "/", "a/b": "../b", "b/a": "../a"}
    for link, target in (links | {"circle": "circle", "nowhere": "missing"}).items():
        (root / link).symlink_to(target)

    assert len(found(root, pattern)) == len(clean) >= 5
    assert not find_logs([pattern]).unreadable and not find_logs([pattern]).disturbed


def test_many_wildcards_over_links_that_loop_end_quickly(root):
    for number in range(4):
        (root / "a" / f"to-b-{number}").symlink_to("../b")
        (root / "b" / f"to-a-{number}").symlink_to("../a")

    assert len(found(root, "*/" * 40 + "x.log")) == 1


def test_a_link_to_another_directory_is_followed(root):
    (root / "link").symlink_to("../beside")

    assert "link/access.log" in found(root, "**/access.log") and "link/access.log" in found(root, ".")


def test_directories_past_the_limit_are_counted(root):
    walk = Walk(max_directories=2)

    assert walk.expand("**/x.log") == ["b/x.log"] and walk.over_limit > 0


def test_past_the_limit_the_files_written_last_are_kept(root, monkeypatch):
    monkeypatch.setattr(discovery, "MAX_FILES", 2)
    for age_s, name in enumerate(reversed(FILES)):
        os.utime(root / name, (0, 1000 - age_s))

    assert (found(root, "."), find_logs(["."]).over_limit) == (["b/[z].log", "top.log"], 5)
