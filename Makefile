PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := OMP_NUM_THREADS=1 TOKENIZERS_PARALLELISM=false $(BIN)/pytest -n 2 --dist loadfile

.PHONY: demo test test-slow test-verifiers test-install docs lint format install

demo: $(INSTALLED)
	$(BIN)/marl demo

test: $(INSTALLED)
	$(PYTEST) --no-loadscope-reorder -m "not slow"

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

# PrimeIntellect's verifiers needs an older openai. With no torch there, this also shows that the base install needs none.
test-verifiers:
	$(PYTHON) -m venv .venv-verifiers
	.venv-verifiers/bin/pip install --quiet verifiers==0.4.0 pytest --editable .
	.venv-verifiers/bin/pytest --noconftest tests/agents/test_verifiers_adapter.py

test-install:
	$(PYTHON) .ci/check_install.py

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
