PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q --numprocesses 2 --dist worksteal

# The tools are installed without bytecode, so each module that is used should be compiled once and then kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint quick-tests test-slow test-torch docs pictures format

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

# The workers fill the cores already, so more threads would only wait for each other.
quick-tests: .venv/installed-dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(PYTEST) -m "not slow and not torch"

test-torch: .venv/installed-torch
	$(PYTEST) -m torch

test-slow: .venv/installed-dev test-torch
	$(PYTEST) -m "slow and not torch"
	PYTHON=$(PYTHON) tools/check_install.sh
	PATH="$(CURDIR)/$(BIN):$$PATH" tools/check_versions.sh

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

pictures: .venv/installed-torch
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

# uv is several times faster than pip, but does not read pip's settings. Where those are needed, pip takes over.
.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]" \
		|| $(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	touch $@ .venv/installed

# This is the oldest PyTorch that the extra allows. On Linux it may bring several gigabytes of CUDA libraries.
.venv/installed-torch: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --no-compile torch==2.13.0 botorch --editable ".[torch]"
	touch $@
