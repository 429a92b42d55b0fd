PYTHON ?= python3
PYTEST = -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo docs test test-all lint

demo: .venv-research/installed
	.venv-research/bin/python research/compare.py $(ARGS)

docs: .venv-docs/installed
	PATH="$(CURDIR)/.venv-docs/bin:$$PATH" zensical build --strict --clean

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
