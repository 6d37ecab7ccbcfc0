PYTHON ?= python3
VENV ?= .venv
PYTEST = OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python -m pytest -q -n 2 --dist worksteal

.PHONY: demo test studies lint docs bench

demo: $(VENV)/.with-
	$(VENV)/bin/python examples/quickstart.py

test: $(VENV)/.with-test
	$(PYTEST) -m 'not study'

studies: $(VENV)/.with-test
	$(PYTEST) -m study

lint: $(VENV)/.with-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/.with-docs
	$(VENV)/bin/mkdocs build

bench: $(VENV)/.with-bench
	$(VENV)/bin/python -m benchmarks

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -e .
	touch $@

$(VENV)/.with-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -e '.[$*]'
	touch $@
