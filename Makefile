PYTHON ?= python3
BIN := .venv/bin
# One thread each, as in the program: the workers already use every core.
export OPENBLAS_NUM_THREADS ?= 1
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=loadgroup --no-loadscope-reorder

.PHONY: demo install kernels test test-quick floors test-floors check-floors lint broker bench soak pins vendor

demo: install
	$(BIN)/graphvigil demo $(ARGS)

install: .venv/.installed

# Compiles them once, and the bytecode too, where parallel tests would each do it.
kernels: .venv/.developer
	$(BIN)/python -m compileall -q graphvigil stream scoring scanstats
	$(BIN)/graphvigil compile

test: kernels
	$(PYTEST) $(ARGS)

test-quick: kernels
	$(PYTEST) -m 'not slow' --hypothesis-profile=quick $(ARGS)

# The oldest release that pyproject.toml allows of each dependency, in an environment of its own.
floors: .venv/.developer
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/floors
	$(BIN)/uv pip compile pyproject.toml --extra avro --extra dask --extra geo --extra metis \
		--extra postgresql --resolution lowest-direct --no-header --quiet > .venv/floors/floors.txt
	$(BIN)/uv pip install --quiet --python .venv/floors --constraint .venv/floors/floors.txt \
		--editable '.[dev]'

test-floors check-floors: export NUMBA_CACHE_DIR = $(CURDIR)/.venv/floors-kernels

test-floors: floors
	$(MAKE) test-quick BIN=.venv/floors/bin --old-file=.venv/.developer

# Only tests that compile little, so that it takes under a minute.
check-floors: floors
	.venv/floors/bin/pytest -q -m 'not slow' --hypothesis-profile=quick tests/graphvigil/test_imports.py \
		tests/graphvigil/test_kernels.py tests/graphvigil/files/test_config.py \
		tests/graphvigil/files/formats/test_delimited.py

lint: .venv/.developer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

broker: install
	$(BIN)/python -m tests.support.programs.broker

bench: .venv/.developer
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/.developer
	KILLS=200 $(BIN)/pytest -s tests/acceptance/test_faults.py

pins: .venv/.developer
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt $(ARGS)

vendor:
	cd stream/web/console && npm install --no-package-lock --ignore-scripts && cd node_modules && \
	cp chart.js/dist/chart.umd.min.js cytoscape/dist/cytoscape.min.js ../vendor && \
	cp chart.js/LICENSE.md ../vendor/chart.js.LICENSE && \
	cp @kurkle/color/LICENSE ../vendor/kurkle-color.LICENSE && \
	cp cytoscape/LICENSE ../vendor/cytoscape.LICENSE && cd .. && rm -r node_modules

$(BIN)/python:
	$(PYTHON) configs/platforms.py
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.developer: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.installed
