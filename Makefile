PYTHON ?= python3
# A build from PyTorch's own index, such as cpu or cu126. Without it, pip takes its default one.
TORCH_BUILD ?=
BIN := .venv/bin

.PHONY: install demo lint test test-tools test-cluster test-package generated benchmarks

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml .ci/constraints.txt
	$(PYTHON) -m venv .venv
ifneq ($(TORCH_BUILD),)
# Debian 12's pip rejects wheels on PyTorch's index whose names have an underscore.
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --constraint .ci/constraints.txt --index-url https://download.pytorch.org/whl/$(TORCH_BUILD) torch
endif
	$(BIN)/pip install --quiet --constraint .ci/constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q adflow
	touch $@

demo: install
	$(BIN)/adflow tests/data/demo demo-output participant

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# As root on Debian, install what the tests of pages need. Elsewhere they may skip.
test-tools:
	@if ! command -v chromium >/dev/null && [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium >/dev/null; \
	fi

test: lint test-tools
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Needs root, for the cluster's private namespaces, and Debian or an installed SLURM.
test-cluster: install
	@if ! { command -v slurmctld && command -v munged && command -v ip; } >/dev/null; then \
		apt-get update -qq && apt-get install -y -qq --no-install-recommends slurm-wlm munge iproute2 >/dev/null; \
	fi
	OMP_NUM_THREADS=1 tests/cluster/with_slurm.sh $(BIN)/pytest tests/cluster

test-package: install
	$(BIN)/pytest tests/package

generated: install
	$(BIN)/python .ci/describe.py
	$(BIN)/python .ci/regenerate.py

benchmarks: install
	$(BIN)/python -m tests.benchmarks.release benchmark-output
