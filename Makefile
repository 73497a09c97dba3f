PYTHON ?= python3
BIN := .venv/bin
# These mostly wait for processes, so more of them can run at once than of those that measure.
WAITING := $(wildcard $(addprefix tests/,agents loop guard remote graph delivery production release web team docs))
# A job for each file, which the next free slot takes. test_profile.py goes with test_quality.py, to share a server.
SERVING := $(filter-out real-profile,$(patsubst tests/real/test_%.py,real-%,$(sort $(wildcard tests/real/test_*.py))))

# Tests start thousands of processes, which should not each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint unit measuring waiting cluster engines real serving $(SERVING) fallback gpu race reference

demo: .venv/installed
	$(BIN)/iforge demo

# The engines are installed while the tests that mostly wait leave the machine idle.
test: lint measuring
	$(MAKE) -j2 waiting engines cluster
	$(MAKE) serving

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: measuring waiting cluster

measuring: .venv/installed-dev
	$(BIN)/pytest -q -m "not real and not gpu and not cluster" -n 4 --dist worksteal $(addprefix --ignore=,$(WAITING))

waiting: .venv/installed-dev
	$(BIN)/pytest -q -n 5 --dist worksteal $(WAITING)

cluster: .venv/installed-dev
	$(BIN)/pytest -q -m cluster tests/launch

engines: .venv/installed-dev
	nice $(BIN)/pytest -q --setup-only tests/real/test_other_engines.py -k "not vllm"
	nice $(BIN)/pytest -q tests/real/test_other_engines.py -k vllm

real: engines
	$(MAKE) serving

# Two at a time, with a thread each: an engine's threads spin while they wait for one another.
serving: .venv/installed-dev
	OMP_NUM_THREADS=1 $(MAKE) -j2 $(SERVING)

real-other_engines: ALSO := -k "not vllm"
real-quality: ALSO := tests/real/test_profile.py
$(SERVING): real-%: .venv/installed-dev
	$(BIN)/pytest -q -m "real and not fallback" tests/real/test_$*.py $(ALSO)

fallback: .venv/installed-dev
	$(BIN)/pytest -q -m fallback

gpu: .venv/installed-dev
	$(BIN)/pytest -q -m gpu

reference: .venv/installed
	$(BIN)/python scripts/reference.py > docs/commands.md

race: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" examples/race/run.sh

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check -c constraints.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --disable-pip-version-check -q -c constraints.txt -e '.[dev]'
	touch $@
