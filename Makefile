PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
COMPILE := $(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: demo test lint lint-types lock

demo: .venv/runtime.installed
	$(BIN)/python examples/demo.py

test: .venv/dev.installed
	$(BIN)/pytest -n auto $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	for handler in functions/*/app.py; do $(BIN)/mypy $$handler || exit 1; done
	$(MAKE) lint-types

# Checks the examples and the manual's Python as a user's code. ARGS=docs/library.md checks one page.
lint-types: .venv/dev.installed
	$(BIN)/python -m tests.user_types.check $(ARGS)

# Keeps the pins that still fit pyproject.toml. Add ARGS=--upgrade to move them.
lock: $(UV)
	$(COMPILE) $(ARGS) pyproject.toml --all-extras --group dev -o requirements/dev.txt
	$(COMPILE) pyproject.toml -c requirements/dev.txt -o requirements/runtime.txt
	$(MAKE) lock-layer

$(UV):
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "threadkeep needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.14.0

.venv/%.installed: requirements/%.txt | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python -r $< --editable .
	touch $@

include stack.mk
include bench.mk
