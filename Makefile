# Prefer the system's Python: tests run jobs as other users, who cannot read a private one.
PYTHON ?= $(shell for python in /usr/bin/python3 python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin

.PHONY: run test test-all lint soak bench deb dist pins

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "schedd needs Python 3.11 or later with venv" \
		"(Debian: apt install python3-venv)"; exit 1; }
	$(PYTHON) -m venv .venv

$(BIN)/schedd: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(BIN)/pytest: $(BIN)/schedd
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# A seed of the simulation then gives the same order of events every time.
test test-all soak: export PYTHONHASHSEED = 0

run: $(BIN)/schedd
	chmod -R go-w jobs.d
	$(BIN)/schedd --home . daemon

test: $(BIN)/pytest
	$(BIN)/pytest --numprocesses=auto --quick $(ARGS)

test-all: $(BIN)/pytest
	$(BIN)/pytest --numprocesses=auto $(ARGS)

lint: $(BIN)/pytest
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One worker plays the seeds, and the other does the rest. TIMES=4 does four times as much.
TIMES ?= 1
soak: $(BIN)/pytest
	SCHEDD_SOAK=$(TIMES) $(BIN)/pytest --numprocesses=2 --timeout=0 -raP --durations=8 \
		tests/simulation/test_simulation.py tests/simulation/test_events.py tests/soak $(ARGS)

bench: $(BIN)/pytest
	$(BIN)/python -m tests.benchmarks $(ARGS)

deb: | $(BIN)/pip
	$(BIN)/python packaging/build_deb.py

dist: | $(BIN)/pip
	$(BIN)/pip install --quiet build
	$(BIN)/python -m build

pins: $(BIN)/pytest
	$(BIN)/python packaging/pins.py
