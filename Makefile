# The interpreter in .python-version where it runs (a version manager's shim may exist and fail), otherwise python3.
PINNED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED_PYTHON) -c '' 2>/dev/null && echo $(PINNED_PYTHON) || echo python3)
BIN := .venv/bin

.PHONY: demo test test-integration lint

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --editable '.[dev,export]'
	touch $@

demo: .venv/installed
	rm -rf build/demo
	$(BIN)/sonolesion phantoms build/demo/phantoms --count 8
	$(BIN)/sonolesion predict build/demo/phantoms/images --output build/demo/results

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -m 'not integration' --numprocesses 2 --dist loadfile

.venv/label: .venv/installed
	$(BIN)/sonolesion label --install
	touch $@

tests/viewers/node_modules/.package-lock.json: tests/viewers/package-lock.json
	npm ci --prefix tests/viewers --ignore-scripts --no-audit --no-fund

test-integration: .venv/label tests/viewers/node_modules/.package-lock.json
	$(BIN)/pytest -m integration

# mypy and import-linter cannot follow an editable install, so they get the package laid out as in the wheel.
lint: .venv/label
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	rm -rf build/typed && mkdir -p build/typed/sonolesion
	cd build/typed/sonolesion && ln -s ../../../src/sonolesion/* $(addprefix ../../../,bundles configs networks transforms) .
	MYPYPATH=build/typed $(BIN)/mypy
	PYTHONPATH=build/typed $(BIN)/lint-imports --no-cache
