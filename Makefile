PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BACKENDS ?= jax tensorflow torch
# Under a `make -j`, the tests share its jobs.
JOBS = $(if $(findstring -j,$(MAKEFLAGS)),,-j2)
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest -q -m "$(MARKS)" --durations=10

.PHONY: demo test slow-test docs lint links wheel-test device-check

demo: $(VENV)/base-installed
	$(BIN)/hornwork train --preset=digits

# A process has one backend, and reuses what it has compiled. So whole folders run side by side,
# and the command's, which is the longest, starts first.
test: MARKS = not slow
test: FOLDERS = library training
slow-test: MARKS = slow
slow-test: FOLDERS = library
test slow-test: $(VENV)/dev-installed build/newest-keras
	$(MAKE) $(JOBS) MARKS="$(MARKS)" pytest/tensorflow/app \
		$(foreach backend,$(BACKENDS),$(FOLDERS:%=pytest/$(backend)/%))

pytest/%:
	@log=$$(KERAS_BACKEND=$(*D) $(PYTEST) tests/$(*F) 2>&1); status=$$?; printf '%s\n' "$*" "$$log"; exit $$status

links: $(VENV)/dev-installed
	$(BIN)/python scripts/link_packages.py build/typing

docs: links
	$(BIN)/mkdocs build --strict

lint: links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p hornwork
	$(BIN)/mypy benchmarks examples scripts

wheel-test:
	bash scripts/test_wheel.sh $(PYTHON)

# It installs nothing: DEVICE_PYTHON needs only Keras and the backend that KERAS_BACKEND names.
DEVICE_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
device-check:
	$(DEVICE_PYTHON) scripts/link_packages.py build/device-check
	PYTHONPATH="build/device-check$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(DEVICE_PYTHON) -m benchmarks.device_check $(FLAGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

$(VENV)/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[dev]"
	touch $@ $(VENV)/base-installed

# Several devices on torch need a Keras that keras-nlp does not import under, so it stays apart.
build/newest-keras: | $(BIN)/python
	$(BIN)/pip install --no-deps --target $@ "keras>=3.16"
