PYTHON ?= python3
BIN := .venv/bin
# Compiled modules make Prefect start three times faster.
unexport PYTHONDONTWRITEBYTECODE
export PREFECT_SERVER_ANALYTICS_ENABLED = false
export DO_NOT_TRACK = 1

.PHONY: run test test-slow lint docs ui bench

run: .venv/core
	$(BIN)/prefect-ensemble run deployments/boarding_school/study.yaml

test: .venv/dev
	$(BIN)/pytest -n 3 --dist loadgroup -m "not slow"

test-slow: .venv/dev
	$(BIN)/pytest -n 3 --dist loadgroup -m slow

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/typecheck

# The site is then build/site/index.html. A broken link or anchor is a warning, and so fails.
docs: .venv/docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir build/doctrees docs build/site

ui: .venv/core
	$(BIN)/python deployments/ui.py

bench: .venv/dev
	$(BIN)/python benchmarks/ensembles.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@ .venv/core

.venv/docs: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[docs]"
	touch $@ .venv/core
