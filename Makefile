PYTHON ?= python3
BIN := .venv/bin
# Otherwise each of the many processes that tests and benchmarks start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast lint docs docs-serve reference bench compose-test

demo: .venv/.installed
	PATH="$(CURDIR)/$(BIN):$$PATH" examples/demo/run.sh

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

test-fast: .venv/.installed-dev
	$(BIN)/python -m pytest --fast -n 2 --dist worksteal -q -rfE $(ARGS)

lint: .venv/.installed-dev docs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-dev
	$(BIN)/mkdocs build

docs-serve: .venv/.installed-dev
	$(BIN)/mkdocs serve

reference: .venv/.installed-dev
	$(BIN)/python -m tools.placement_reference

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

compose-test: .venv/.installed
	PATH="$(CURDIR)/$(BIN):$$PATH" deploy/compose/test.sh

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "fleethub needs Python 3.11 or later. Name one: make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[local]'
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[local,dev]'
	@touch .venv/.installed $@
