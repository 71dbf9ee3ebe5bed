# Each target sets up what it needs in $(VENV). Only Python 3.11+, pip and make are required.
PYTHON ?= python3
VENV ?= .venv
# Which tests to run. CI also runs the slow ones, with MARKS= on the newest Python.
MARKS ?= not slow
BIN := $(VENV)/bin

.PHONY: demo test lint docs bench clean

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

clean:
	rm -rf $(VENV) .venv-newest build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
