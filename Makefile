PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# LlamaIndex refuses its own data files when they are hard links.
INSTALL := $(BIN)/uv pip install --quiet --link-mode=copy --python $(BIN)/python

.PHONY: example test lint bench-setup

example: $(VENV)/.example
	$(BIN)/python examples/two_patients.py

test: $(VENV)/.test
	$(BIN)/pytest -n auto

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench-setup: $(VENV)/.test
	$(INSTALL) --group bench

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.example: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[langchain,llamaindex,local]'
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[all]' --group test --group stores --group lint
	touch $@
