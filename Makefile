PYTHON ?= python3
BIN := .venv/bin
SERVERS := $(CURDIR)/.venv/servers

.PHONY: setup demo docs benchmark lint test test-lowest test-stores lock

setup: .venv/installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements.lock --editable .
	touch $@

demo: setup
	$(BIN)/python examples/flights.py

docs: setup
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

benchmark: setup
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock --group benchmarks
	$(BIN)/python -m benchmarks.speed $(DATA)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# The tests start many processes, and each would compile the sources again where Python writes no bytecode.
# Files keep their order: sorted by their number of tests, the slowest would come last and leave a core idle.
test: lint
	$(BIN)/python -m compileall -q swiftdask
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest --resolution lowest-direct --editable .
	$(BIN)/uv pip freeze --quiet --python .venv/lowest --exclude-editable > .venv/lowest/pins.txt
	$(BIN)/uv pip install --quiet --python .venv/lowest --constraint .venv/lowest/pins.txt --group dev
	.venv/lowest/bin/pytest --numprocesses=2 --dist=loadfile --ignore=tests/deploy/test_files.py

# Servers that are on the path are used. The others are installed, with micromamba and with npm.
test-stores: export PATH := $(PATH):$(SERVERS)/seaweedfs/bin:$(SERVERS)/azurite/node_modules/.bin
test-stores: setup
	command -v weed || micromamba create --yes --quiet --prefix $(SERVERS)/seaweedfs --channel conda-forge seaweedfs=4.18
	command -v azurite-blob || (mkdir -p $(SERVERS)/azurite && cd $(SERVERS)/azurite && npm install --prefix . --no-audit --no-fund azurite@3)
	$(BIN)/pytest tests/object_stores

lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" pyproject.toml --group dev --output-file requirements.lock
