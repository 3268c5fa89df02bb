# Prefer the system's Python: tests run jobs as other users, who cannot read a private one.
PYTHON ?= $(shell for python in /usr/bin/python3 python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin

.PHONY: run test lint soak bench deb dist pins

$(BIN)/schedd: pyproject.toml
	@test -n "$(PYTHON)" || { echo "schedd needs Python 3.11 or later with venv" \
		"(Debian: apt install python3-venv)"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

$(BIN)/pytest: $(BIN)/schedd
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

run: $(BIN)/schedd
	chmod -R go-w jobs.d
	$(BIN)/schedd --home . daemon

test: $(BIN)/pytest
	$(BIN)/pytest $(ARGS)

lint: $(BIN)/pytest
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(BIN)/pytest
	SCHEDD_SOAK=1 $(BIN)/pytest --timeout=0 -s tests/soak tests/engine/test_simulation.py $(ARGS)

bench: $(BIN)/pytest
	$(BIN)/python -m tests.benchmarks $(ARGS)

deb: $(BIN)/pytest
	$(BIN)/python packaging/build_deb.py

dist: $(BIN)/pytest
	$(BIN)/python -m build

pins: $(BIN)/pytest
	$(BIN)/python packaging/libraries.py
