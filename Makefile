# Every target sets up what it needs in .venv/.
PYTHON ?= python3
BIN := .venv/bin
LINTERS := style types imports
# The tests of processes and recovery once more, with only what macOS offers.
PORTABLE_TESTS := $(BIN)/python -m tests.support.portable $(BIN)/pytest -q -n 4 @tests/portable.txt

# Without cached bytecode, each pytest worker spends seconds on compiling the tests.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-cluster check test quick-tests portable-tests lint $(LINTERS) simulate chaos bench
.PHONY: fuzz mutate soak steady writes

demo: .venv/product
	$(BIN)/gtctl demo

demo-cluster: .venv/product
	@bash .ci/install-conda nomad nomad 1.11.3
	@$(BIN)/python -m tests.cluster.demo

# The tests that need no long-lived process, side by side with the linters.
check: .venv/tools
	@$(MAKE) --no-print-directory --keep-going -j 5 quick-tests $(LINTERS)

# With ARGS, the portable pass is left out. It comes first so that the list of skips comes last.
test: .venv/tools
	@bash .ci/install-tools
	$(if $(ARGS),,$(PORTABLE_TESTS); portable=$$?;) \
	$(BIN)/pytest -q -n 5 --dist loadgroup $(ARGS) && exit $${portable:-0}

portable-tests: .venv/tools
	$(PORTABLE_TESTS) $(ARGS)

quick-tests: .venv/tools
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow" $(ARGS)

lint: .venv/tools
	@$(MAKE) --no-print-directory --keep-going -j 4 $(LINTERS)

style: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: .venv/tools
	$(BIN)/mypy

imports: .venv/tools
	$(BIN)/lint-imports

simulate: .venv/tools
	$(BIN)/python -m tests.simulator --days 100 $(ARGS)

fuzz: .venv/tools
	GTD_FUZZ_EXAMPLES=1000 $(BIN)/pytest -q --timeout=0 tests/fuzz $(ARGS)

mutate: .venv/tools
	$(BIN)/python -m tests.mutation $(ARGS)

# MAKEFLAGS would hand ARGS on to the tests.
steady: .venv/tools
	MAKEFLAGS= ARGS= $(BIN)/python -m tests.steady $(ARGS) -- make test

chaos soak writes bench: .venv/tools
	$(BIN)/python -m tests.$@ $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/tools: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ .venv/product
