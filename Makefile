# Each target sets up what it needs in $(VENV). Only Python 3.15, pip and make are required.
PYTHON ?= python3
VENV ?= .venv
# Which tests to run. CI also runs the slow ones, with MARKS=.
MARKS ?= not slow
BIN := $(VENV)/bin

.PHONY: demo test lint docs bench bench-operon clean

demo: $(VENV)/installed
	$(BIN)/memejax demo

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m "$(MARKS)"

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed
	$(BIN)/python tools/api_reference.py

# Installs the peers. docs/benchmarks.md has the command for each benchmark.
bench: $(VENV)/installed-bench

# The peers with Operon, whose newest build is for Python 3.14.
bench-operon:
	python3.14 -m venv .venv-operon
	.venv-operon/bin/python -m pip install --quiet --ignore-requires-python --editable ".[bench]"

clean:
	rm -rf $(VENV) .venv-operon build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
