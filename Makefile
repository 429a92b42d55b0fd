PYTHON ?= python3
# The newest JAX needs a newer Python than mtpjax does.
NEWEST_PYTHON ?= python3.12
PYTEST = -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-all lint

demo: .venv-research/installed
	.venv-research/bin/python research/compare.py $(ARGS)

test: .venv-test/installed
	.venv-test/bin/python $(PYTEST) -m "not wide" $(ARGS)

test-all: .venv-test/installed .venv-newest/installed
	.venv-test/bin/python $(PYTEST) -m wide $(ARGS)
	.venv-newest/bin/python $(PYTEST) -m "not wide" $(ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

.venv-newest/installed: pyproject.toml
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --quiet --upgrade jax jaxlib --editable ".[test]"
	touch $@

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
