PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BACKENDS ?= jax tensorflow torch
# Under a `make -j`, the tests share its jobs.
JOBS = $(if $(findstring -j,$(MAKEFLAGS)),,-j2)
PACKAGES := app flags layers losses metrics models ops

.PHONY: demo install test slow-test test-all docs lint wheel-test lowest-test device-check h100-check

demo: $(VENV)/base-installed
	$(BIN)/hornwork train --preset=digits

install: build/linked build/newest-keras

# A process has one backend, and reuses what it has compiled. So whole folders run side by side,
# the longest first. tests/conftest.py says which tests are quick on which backend.
SUITES = $(if $(filter tensorflow,$(BACKENDS)),tensorflow/app/tasks tensorflow/app) \
	$(foreach folder,library training,$(BACKENDS:%=%/$(folder)))
SLOW_SUITES = $(SUITES) $(filter-out tensorflow/%,$(BACKENDS:%=%/app/tasks/test_steps.py))

test: install
	HF_HUB_OFFLINE=1 $(MAKE) -k $(JOBS) MARKS="not slow" $(SUITES:%=pytest/%)

slow-test: install
	$(MAKE) -k $(JOBS) MARKS=slow $(filter-out $(SKIP:%=pytest/%),$(SLOW_SUITES:%=pytest/%))

test-all: test
	$(MAKE) slow-test

# pytest/BACKEND/PATH runs tests/PATH. The tasks' tests are a suite of their own.
pytest/%: BACKEND = $(firstword $(subst /, ,$*))
pytest/%:
	@log=$$(KERAS_BACKEND=$(BACKEND) OMP_NUM_THREADS=1 $(BIN)/pytest -q -m "$(MARKS)" --durations=5 \
		$(*:$(BACKEND)/%=tests/%) $(if $(filter %/app,$*),--ignore=tests/app/tasks) 2>&1); \
		status=$$?; printf '%s\n' "$*" "$$log"; exit $$status

docs: install
	$(BIN)/mkdocs build --strict

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy -p hornwork
	$(BIN)/mypy benchmarks examples scripts

wheel-test:
	bash scripts/test_wheel.sh $(PYTHON)

# The quick tests under the lowest versions that pyproject.toml allows, but for torch's.
LOWEST := build/lowest
lowest-test:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) scripts/lowest_versions.py nlp cv ocr audio chem onnx litert search serve jax > $(LOWEST).txt
	$(LOWEST)/bin/pip install -r $(LOWEST).txt . httpx hypothesis ipykernel "mkdocs<2" nbclient openpyxl pytest
	$(MAKE) -k $(JOBS) BIN=$(LOWEST)/bin MARKS="not slow" $(filter-out pytest/torch/%,$(SUITES:%=pytest/%))

# It installs nothing: DEVICE_PYTHON needs only Keras, lazy-loader and the backend that KERAS_BACKEND names.
DEVICE_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
device-check:
	$(DEVICE_PYTHON) scripts/link_packages.py build/device-check
	PYTHONPATH="build/device-check$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(DEVICE_PYTHON) -m benchmarks.device_check $(FLAGS)

# It needs no GPU. The compilers take about 6 GB, in an environment of their own.
H100 := build/h100
h100-check: $(H100)/installed
	$(H100)/bin/python scripts/link_packages.py $(H100)/source
	PYTHONPATH=$(H100)/source $(H100)/bin/python -m benchmarks.h100

$(H100)/installed: benchmarks/h100/requirements.txt
	$(PYTHON) -m venv $(H100)
	$(H100)/bin/pip install -r $<
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

$(VENV)/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[dev]"
	touch $@ $(VENV)/base-installed

# Strict mode is a tree of links to the files, which mypy and editors can follow. A folder's time
# changes when a file is added, moved or removed.
build/linked: $(VENV)/dev-installed $(shell find $(PACKAGES) -type d -not -name __pycache__)
	$(BIN)/pip install -q --no-deps --no-build-isolation -e . --config-settings editable_mode=strict
	touch $@

# Several devices on torch need a Keras that keras-nlp does not import under, so it stays apart.
build/newest-keras: | $(BIN)/python
	$(BIN)/pip install --no-deps --target $@ "keras>=3.16"
