PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup test demo

setup: .venv/ready

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q hybridinr_jax kernels configs
	touch $@

test: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=4 --dist=loadfile

demo: setup
	$(BIN)/python -m hybridinr_jax.commands.demo
