PYTHON ?= python3
BIN := .venv/bin
KERNELS := $(wildcard scoring/*.py scanstats/*.py stream/live/*.py stream/detectors/outliers.py)

.PHONY: demo install test lint broker bench pins

demo: install
	$(BIN)/graphvigil demo $(ARGS)

install: .venv/.installed .venv/.compiled

test: .venv/.developer .venv/.compiled
	$(BIN)/pytest $(ARGS)

lint: .venv/.developer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

broker: install
	$(BIN)/python tests/support/broker.py

bench: .venv/.developer .venv/.compiled
	$(BIN)/python -m benchmarks $(ARGS)

pins: .venv/.developer
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt $(ARGS)

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.developer: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.installed

# Numba notices a change to a kernel's own file, but not to a file that the kernel calls into.
.venv/.compiled: $(KERNELS) | $(BIN)/python
	find scoring scanstats stream -name '*.nb[ic]' -delete
	touch $@
