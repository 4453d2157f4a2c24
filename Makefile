PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo benchmark lint test test-lowest lock

setup: .venv/installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements.lock --editable .
	touch $@

demo: setup
	$(BIN)/python examples/flights.py

benchmark: setup
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock --group benchmarks
	$(BIN)/python -m benchmarks.speed $(DATA)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

test: lint
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest --resolution lowest-direct --editable .
	$(BIN)/uv pip freeze --quiet --python .venv/lowest --exclude-editable > .venv/lowest/pins.txt
	$(BIN)/uv pip install --quiet --python .venv/lowest --constraint .venv/lowest/pins.txt --group dev
	.venv/lowest/bin/pytest --numprocesses=2 --dist=loadfile --ignore=tests/deploy/test_files.py

lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" pyproject.toml --group dev --output-file requirements.lock
