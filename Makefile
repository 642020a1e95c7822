PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
CHECK_VERSION := -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))'

.PHONY: setup demo test bench

setup: .venv/installed

.venv/installed: .python-version pyproject.toml constraints.txt
	@$(PYTHON) $(CHECK_VERSION) 2>/dev/null || { \
		echo "hwnleq needs Python $(PYTHON_VERSION), and '$(PYTHON)' is missing or another version."; \
		echo "Install it with 'uv python install $(PYTHON_VERSION)', 'pyenv install $(PYTHON_VERSION)' or from python.org,"; \
		echo "or give its path: make PYTHON=/path/to/python$(PYTHON_VERSION) $(MAKECMDGOALS)"; \
		exit 2; } >&2
	$(PYTHON) -m venv $$($(BIN)/python $(CHECK_VERSION) 2>/dev/null || echo --clear) .venv
	$(PIP) --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/hwnleq run examples/cnn-line-rate.toml --out runs/cnn-line-rate
	$(BIN)/hwnleq run examples/dnn-line-rate.toml --out runs/dnn-line-rate
	$(BIN)/hwnleq compare runs/cnn-line-rate runs/dnn-line-rate

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

bench: setup
	$(PIP) --editable '.[bench]'
	for script in commands csim reference training fiber receiver; do \
		$(BIN)/python benchmarks/$$script.py || exit 1; \
	done
