PYTHON ?= python3
BIN := .venv/bin

# Tests start thousands of processes, which should not each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint unit real

demo: .venv/installed
	$(BIN)/iforge demo

test: lint unit real

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: .venv/installed-dev
	$(BIN)/pytest -q -m "not real" -n auto

real: .venv/installed-dev
	$(BIN)/pytest -q -m real

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check -c constraints.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --disable-pip-version-check -q -c constraints.txt -e '.[dev]'
	touch $@
