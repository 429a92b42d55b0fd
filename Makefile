PYTHON ?= python3
PYTEST = -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-all lint

demo: .venv-research/installed
	.venv-research/bin/python research/compare.py $(ARGS)

test: .venv-test/installed
	.venv-test/bin/python $(PYTEST) -m "not wide" $(ARGS)

test-all: .venv-test/installed
	.venv-test/bin/python $(PYTEST) -m wide $(ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
