PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
ORDER := yaml-flows/order

.PHONY: faults demo test setup

demo: setup
	@$(BIN)/mesh run $(ORDER)/flow.yaml --workers $(ORDER)/workers.py --data @$(ORDER)/order.json

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 3

faults: setup
	$(BIN)/python -m tests.faults $(OPTIONS)

setup: $(INSTALLED)
	@:

$(INSTALLED): pyproject.toml constraints.txt
	@echo "Installing mesh and its libraries into .venv" >&2
	@test -x $(BIN)/pip || sh scripts/create-venv.sh "$(PYTHON)"
	@$(BIN)/pip install -c constraints.txt -e '.[dev]' >.venv/install.log 2>&1 \
		|| { tail -n 30 .venv/install.log >&2; exit 1; }
	@touch $@
