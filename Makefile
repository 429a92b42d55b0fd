PYTHON ?= python3

.PHONY: demo test lint

demo: .venv-research/installed
	.venv-research/bin/python research/compare.py $(ARGS)

test: .venv-test/installed
	.venv-test/bin/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
