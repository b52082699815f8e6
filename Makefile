PYTHON ?= python3
BIN := .venv/bin
KILLS ?= 1000

.PHONY: simulate demo test lint storm

demo: .venv/.installed
	@$(BIN)/jackline demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n 2

SEEDS ?= 100000
FIRST ?= 0
JOBS ?= 2
simulate: .venv/.installed-dev
	$(BIN)/python -m tests.simulation --seeds $(SEEDS) --first $(FIRST) --jobs $(JOBS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

storm: .venv/.installed
	$(BIN)/python -m tests.durability.storm --kills $(KILLS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Jackline needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@ .venv/.installed
