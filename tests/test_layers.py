"""The rules that keep the packages apart. docs/architecture.md explains them."""

import ast
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent.parent / "kvwatch"
LAYERS = [
    "base", "fast", "logs", "diagnose", "join", "tail", "stats", "offline", "changes", "incidents", "store",
    "metrics", "report", "live", "serve", "cluster", "query", "demo", "cli",
]  # fmt: skip
PURE = ["fast", "logs", "diagnose", "join", "stats", "changes"]
IMPURE_MODULES = {"asyncio", "os", "pathlib", "socket", "sqlite3", "subprocess", "threading", "time"}
COMPILER_NAMES = {"mypy_extensions.i64", "mypy_extensions.u64", "kvwatch.fast.build.COMPILED"}


def imports_of(package):
    """Every imported name in full, with the file that imports it. Imports inside functions count too."""
    for path in (SOURCE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((alias.name, path.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((f"{node.module}.{alias.name}", path.name) for alias in node.names)


def test_every_package_has_a_layer():
    assert sorted(path.parent.name for path in SOURCE.glob("*/__init__.py")) == sorted(LAYERS)


@pytest.mark.parametrize("package", LAYERS)
def test_a_package_imports_only_those_below_it(package):
    above = tuple(f"kvwatch.{name}." for name in LAYERS[LAYERS.index(package) + 1 :])

    assert [found for found in imports_of(package) if f"{found[0]}.".startswith(above)] == []


@pytest.mark.parametrize("package", PURE)
def test_the_core_uses_no_file_clock_or_thread(package):
    assert [found for found in imports_of(package) if found[0].partition(".")[0] in IMPURE_MODULES] == []


@pytest.mark.parametrize("package", [name for name in LAYERS if name != "fast"])
def test_only_fast_is_written_for_the_compiler(package):
    assert [found for found in imports_of(package) if found[0] in COMPILER_NAMES or "librt" in found[0]] == []


def test_every_module_that_the_build_compiles_exists():
    build = ast.parse((SOURCE.parent / "setup.py").read_text())
    (patterns,) = [each.value for each in build.body if ast.unparse(each).startswith("HOT_MODULES")]

    assert [pattern for pattern in ast.literal_eval(patterns) if not list(SOURCE.parent.glob(pattern))] == []
