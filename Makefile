PYTHON ?= python3
BIN := .venv/bin
KILLS ?= 1000
APPROVE ?= all
# Tests start many processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench tsc fuzz simulate demo test lint storm faults power

demo: .venv/.installed
	@$(BIN)/jackline demo

# A third worker fills the two cores while the others wait. A file stays on one worker, with its fixtures.
test: .venv/.installed-dev
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder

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
	@if command -v npm >/dev/null; then $(MAKE) --no-print-directory tsc; else echo "No npm, so the JavaScript's types are not checked."; fi

tsc:
	npm exec --yes --prefer-offline --package typescript@7.1.2 -- tsc -p client

bench: .venv/.installed-dev
	@$(BIN)/python -m benchmarks $(ONLY)

storm: .venv/.installed
	$(BIN)/python -m tests.durability.storm --kills $(KILLS) --approve $(APPROVE)

STATES ?= 2000
power: .venv/.installed-dev
	$(BIN)/python -m tests.power --states $(STATES) --first $(FIRST) --jobs $(JOBS)

FAULTS ?= 200
FAILOVERS ?= 20
faults: .venv/.installed-dev
	$(BIN)/python -m tests.nodes.faults --faults $(FAULTS)
	$(BIN)/python -m tests.nodes.failovers --failovers $(FAILOVERS)

MINUTES ?= 30
.PHONY: soak
soak: .venv/.installed-dev
	$(BIN)/python -m tests.soak --minutes $(MINUTES)

FUZZ_SECONDS ?= 25
FUZZ_TARGETS ?= frames cbor ops openai anthropic responses ollama events command export pi bridge schema
fuzz: .venv/.installed-fuzz
	for target in $(FUZZ_TARGETS); do $(BIN)/python -m tests.fuzz $$target -max_total_time=$(FUZZ_SECONDS) || exit; done

.venv/.installed-fuzz: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[fuzz]'
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Jackline needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

# One that uv made has no pip, and may have another Python.
$(BIN)/pip: | $(BIN)/python
	@test -x $@ || $(BIN)/python -m ensurepip --default-pip >/dev/null

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@ .venv/.installed
