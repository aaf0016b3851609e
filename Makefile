PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
READY := .venv/.ready
QUICK_RESULTS := tests/notebooks/quick_results.csv

.PHONY: run test lint test-open book validate publish refresh parameters bench lock setup

run: $(READY) ## Run the quick study and print the path of its book
	$(BIN)/ehrstudy run quick

test: lint ## Lint, types, unit tests and notebook validation, with no network
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

test-open: $(READY) ## The tests on the open data, which they download on first use
	$(BIN)/pytest -m open_data

book: $(READY) ## Render the committed notebooks into _build/html
	$(BIN)/jupyter-book build --all --warningiserror --keep-going --quiet .

validate: $(READY) ## Execute the whole published study and compare it with what is committed
	$(BIN)/pytest --nbval --nbval-current-env --nbval-cell-timeout 7200 notebooks/*.ipynb notebooks/lessons/*.ipynb

publish: $(READY) ## Execute the published study, or CHAPTERS="a b", and store its outputs
	$(BIN)/python -m tools.publish $(CHAPTERS)

refresh: $(READY) ## Store the quick study's results, which `make test` compares against
	$(BIN)/ehrstudy run quick --no-book
	cp runs/quick/results.csv $(QUICK_RESULTS)

parameters: $(READY) ## Rewrite the tables of docs/parameters.md
	$(BIN)/python -m tools.parameters

bench: $(READY) ## Time each feature beside its peers
	$(BIN)/python -m benchmarks

lock: $(READY) ## Resolve pyproject.toml again, keeping the locked versions where it can
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev \
		--no-header --no-annotate pyproject.toml --output-file requirements.lock

setup: $(READY)

# uv installs in a fraction of pip's time, but does not read pip's settings. Where only pip knows
# the way to the package index, pip installs the same lock file.
$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.version_info[:2] == (3, 11) or sys.exit("Python 3.11 is needed: \
	use make PYTHON=/path/to/python3.11, or environment.yml.")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock -e . \
		|| $(BIN)/python -m pip install --quiet -r requirements.lock -e .
	touch $@
