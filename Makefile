# Each target sets up what it needs in .venv. PYTHON must be 3.11 or newer.
PYTHON ?= python3
NEWEST ?= 3.14
BIN := .venv/bin

# Tests start hundreds of processes, which would each compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-windows test-lowest test-newest lint

demo: .venv/installed
	$(BIN)/retinad demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

test-windows: .venv/installed-dev
	.ci/wine

# With each dependency at its lower bound.
test-lowest:
	$(PYTHON) -m venv --clear .venv/lowest
	$(PYTHON) .ci/requirements.py --lowest >.venv/lowest/bounds.txt
	.venv/lowest/bin/python -m pip install --quiet --requirement .venv/lowest/bounds.txt -e '.[dev]'
	$(MAKE) test BIN=.venv/lowest/bin --assume-old=.venv/installed-dev

# With the newest Python that all dependencies have wheels for. It comes from conda-forge.
test-newest:
	rm -rf .venv/newest
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/newest --channel conda-forge python=$(NEWEST) pip
	.venv/newest/bin/python -m pip install --quiet -e '.[dev]'
	$(MAKE) test BIN=.venv/newest/bin --assume-old=.venv/installed-dev

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@
