# Every target sets up what it needs, in .venv. That holds the source as plain Python; build/compiled has the other build.
PYTHON ?= python3
JOBS ?= 5
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.venv/programs/bin:$(PATH):/usr/sbin
# Without cached bytecode, each of the test processes compiles all tests again.
unexport PYTHONDONTWRITEBYTECODE

# The tests that mostly wait on servers come first by name, and must not be left for last.
SPREAD := -n $(JOBS) --dist loadfile --no-loadscope-reorder
COMPILED := PYTHONPATH=$(CURDIR)/build/compiled
SOURCES := $(shell find kvwatch -type f -not -name '*.pyc') pyproject.toml setup.py
# These also run on plain Python. They cover kvwatch/fast, the only code that differs between the two builds.
CORE_TESTS := tests/logs tests/diagnose tests/metrics/test_exposition.py tests/cluster/test_line_reader.py
# These test rules and documents, so they run only once, on plain Python, while the other build is being compiled.
FILE_TESTS := tests/deploy/test_rules.py tests/deploy/test_generated.py tests/test_docs.py tests/test_layers.py

.PHONY: demo wheel test lint test-core test-files test-python test-compiled generate benchmark programs clean

demo: .venv/runtime
	.venv/bin/kvwatch demo

# auditwheel tags the wheel with the oldest C library that it can run on.
wheel: .venv/auditwheel
	rm -rf dist build/wheel build/lib build/lib.* build/bdist.*
	.venv/bin/pip wheel -q --no-deps --wheel-dir build/wheel .
	@test ! -e build/wheel/*-none-any.whl || { echo "Nothing was compiled. Install a C compiler and Python's headers." >&2; exit 1; }
	.venv/bin/auditwheel repair --strip --wheel-dir dist build/wheel/*.whl

test:
	$(MAKE) --no-print-directory -j2 .venv/dev programs
	$(MAKE) --no-print-directory -j2 build/compiled/kvwatch lint test-core test-files
	$(MAKE) --no-print-directory test-compiled

lint: .venv/dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

test-core: .venv/dev
	.venv/bin/pytest -q $(CORE_TESTS)

test-files: .venv/dev programs
	.venv/bin/pytest -q $(FILE_TESTS)

test-python: .venv/dev programs
	.venv/bin/pytest -q $(SPREAD)

test-compiled: .venv/dev programs build/compiled/kvwatch
	$(COMPILED) .venv/bin/python -P -c 'from kvwatch.fast.build import COMPILED; assert COMPILED, "no C compiler?"'
	$(COMPILED) .venv/bin/pytest -q $(SPREAD) $(FILE_TESTS:%=--ignore=%)

generate: .venv/dev programs
	.venv/bin/python -m deploy.generate

benchmark: build/compiled/kvwatch
	.ci/programs mtail
	.venv/bin/pip install -q -e '.[benchmark]'
	$(COMPILED) .venv/bin/python benchmarks/speed.py
	$(COMPILED) .venv/bin/python benchmarks/questions.py

programs: .venv/bin/python
	.ci/programs prometheus promtool prometheus-alertmanager nats-server chromium docker-compose systemd-analyze \
		helm openssl cc victoria-metrics vmalert

clean:
	rm -rf .venv build dist *.egg-info

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml | .venv/bin/python
	.venv/bin/pip install -q -e .
	touch $@

.venv/auditwheel: | .venv/bin/python
	.venv/bin/pip install -q 'auditwheel>=6.4' patchelf
	touch $@

.venv/dev: pyproject.toml | .venv/bin/python
	.venv/bin/pip install -q -e '.[dev]'
	touch $@ .venv/runtime

build/compiled/kvwatch: $(SOURCES) | .venv/dev
	rm -rf build/compiled build/lib.* build/bdist.*
	.venv/bin/pip install -q --no-deps --target build/compiled .
	touch $@
