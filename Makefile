PYTHON ?= python3
DATA ?= data
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/.runtime
	$(BIN)/python train.py

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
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

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[dev]"
	@# The tests read only its estimators, which need none of its heavy dependencies.
	$(BIN)/pip install --no-deps transformer-ranker==0.2.0
	touch $@ .venv/.runtime
