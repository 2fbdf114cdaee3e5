PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo lint test test-tools generated benchmarks

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml .ci/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint .ci/constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/adflow tests/data/demo demo-output participant

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# As root on Debian, install what the tests of pages and drawings need. Elsewhere they may skip.
test-tools:
	@if ! { command -v chromium && command -v dot; } >/dev/null && [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium graphviz >/dev/null; \
	fi

test: lint test-tools
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

generated: install
	$(BIN)/python .ci/regenerate.py

benchmarks: install
	$(BIN)/python -m tests.benchmarks.speed
	$(BIN)/python -m tests.benchmarks.accuracy benchmark-output
