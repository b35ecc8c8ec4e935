PYTHON ?= python3
DATA ?= data
BIN := .venv/bin

.PHONY: demo test pytest lint benchmark

demo: .venv/.runtime
	$(BIN)/python train.py

test: lint pytest

pytest: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/.checks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.dev
	$(BIN)/pip install -e ".[benchmarks]"
	$(BIN)/python -m benchmarks $(DATA)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.checks: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile -e ".[checks]"
	@# The tests read only its estimators, which need none of its heavy dependencies.
	$(BIN)/pip install --no-deps transformer-ranker==0.2.0
	touch $@ .venv/.runtime

# POT compiles for minutes, which `make -j2` spends on the other packages and on lint.
.venv/wheels/.built: | $(BIN)/pip
	$(BIN)/pip wheel $(POT_OPTIONS) --no-deps --wheel-dir $(@D) pot
	touch $@

.venv/.dev: .venv/.checks .venv/wheels/.built
	$(BIN)/pip install --find-links .venv/wheels -e ".[dev]"
	touch $@
