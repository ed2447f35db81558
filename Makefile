PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check install --quiet
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test lint bench

demo: $(VENV)/examples.installed
	$(BIN)/metricsunits run examples/digits.py --slaves 2 --out $(DEMO)
	$(BIN)/metricsunits plot arrays $(DEMO) -o $(DEMO)/arrays.png
	$(BIN)/metricsunits report $(DEMO) -o $(DEMO)/report.html

# Tests of PyTorch and of the report in a browser are skipped where torch or chromium is missing.
test: $(VENV)/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 3 --dist loadfile

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/bench.installed
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: setup.cfg | $(BIN)/python
	$(PIP) -e '.[$*]'
	touch $@
