PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo lint test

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

test: lint
	$(BIN)/pytest
