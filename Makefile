PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q --numprocesses 2 --dist worksteal

.PHONY: demo test lint quick-tests test-slow docs pictures format

demo: .venv/installed
	$(BIN)/widekern demo

# The static checks use one core, so they run beside the tests.
test: .venv/installed-dev
	$(MAKE) --no-print-directory --jobs 2 lint quick-tests

lint: .venv/installed-dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quick-tests: .venv/installed-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-dev
	$(PYTEST) -m slow
	PYTHON=$(PYTHON) tools/check_install.sh
	PATH="$(CURDIR)/$(BIN):$$PATH" tools/check_versions.sh

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

pictures: .venv/installed-dev
	$(BIN)/python tools/draw_pictures.py docs/*.md
	$(BIN)/python tools/build_gallery.py

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
