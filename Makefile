PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BACKENDS ?= tensorflow jax torch
PYTEST := $(BIN)/pytest -q -n 2

.PHONY: demo test lint wheel-test peers

demo: $(VENV)/base-installed
	$(BIN)/hornwork train --preset=digits

test: $(VENV)/dev-installed build/newest-keras
	for backend in $(BACKENDS); do for part in library training; do \
		KERAS_BACKEND=$$backend $(PYTEST) tests/$$part || exit; done; done
	KERAS_BACKEND=tensorflow $(PYTEST) --dist=loadgroup tests/app

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python scripts/link_packages.py build/typing
	$(BIN)/mypy -p hornwork
	$(BIN)/mypy benchmarks examples scripts

wheel-test: $(VENV)/dev-installed
	bash scripts/test_wheel.sh $(abspath $(BIN))/python

peers: build/peers/installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

$(VENV)/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[dev]"
	touch $@ $(VENV)/base-installed

build/peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv build/peers
	build/peers/bin/pip install -r benchmarks/peers.txt
	touch $@

# Several devices on torch need a Keras that keras-nlp does not import under, so it stays apart.
build/newest-keras: | $(BIN)/python
	$(BIN)/pip install --no-deps --target $@ "keras>=3.16"
