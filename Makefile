# Every target sets up what it needs, in .venv and .venv-compiled.
PYTHON ?= python3
JOBS ?= 3
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.venv/programs/bin:$(PATH):/usr/sbin

SOURCES := $(shell find kvwatch -type f -not -name '*.pyc') pyproject.toml setup.py

.PHONY: demo test lint test-python test-compiled generate benchmark programs clean

demo: .venv/runtime
	kvwatch demo

test: lint test-python test-compiled

lint: .venv/dev
	ruff check .
	ruff format --check .
	mypy

test-python: .venv/dev programs
	pytest -q -n $(JOBS)

test-compiled: .venv-compiled/installed programs
	.venv-compiled/bin/python -P -c 'from kvwatch.logs.build import COMPILED; assert COMPILED, "no C compiler?"'
	PATH=$(CURDIR)/.venv-compiled/bin:$$PATH .venv-compiled/bin/pytest -q -n $(JOBS)

generate: .venv/dev programs
	python -m deploy.generate

benchmark: .venv-compiled/installed
	.ci/programs mtail
	.venv-compiled/bin/python benchmarks/speed.py

programs: .venv/runtime
	.ci/programs prometheus promtool prometheus-alertmanager nats-server chromium docker-compose systemd-analyze helm openssl cc

clean:
	rm -rf .venv .venv-compiled build *.egg-info

.venv/runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e .
	touch $@

.venv/dev: .venv/runtime
	.venv/bin/pip install -q -e '.[dev]'
	touch $@

.venv-compiled/installed: $(SOURCES) | programs
	$(PYTHON) -m venv .venv-compiled
	rm -rf build/lib.* build/bdist.*
	.venv-compiled/bin/pip install -q '.[dev]'
	touch $@
