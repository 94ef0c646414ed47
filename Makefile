PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
LOADERS := $(wildcard _modules _output _pillar _proxy _runners _states)

.PHONY: install demo lint test test-system bench reference lock clean

install: $(VENV)/installed

demo: install
	$(BIN)/estate-lab demo

# mypy takes each loader folder alone, because their files share names. What Salt's dunders return is untyped.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy _utils/saltext_estate lab/estate_lab benchmarks tools
	for folder in $(LOADERS); do $(BIN)/mypy --no-warn-return-any $$folder || exit 1; done
	$(BIN)/lint-imports
	find states -name '*.sls' -exec $(BIN)/salt-lint {} +

test: lint
	$(BIN)/salt --version
	$(BIN)/pytest -m 'not system' -n 3 --dist loadgroup

test-system: install .venv-3006/installed
	$(BIN)/pytest -m system -n 2 --dist loadfile

bench: install
	$(BIN)/python -m benchmarks $(ONLY)

reference: install
	$(BIN)/python -m tools.reference
	$(BIN)/python -m tools.surface

# Needs uv. Keeps the pinned versions where it can; add UPGRADE=--upgrade to move them.
lock:
	for name in dev salt3006; do \
	  uv pip compile --quiet --universal --python-version 3.10 --no-header --no-annotate $(UPGRADE) \
	    --extra lab setup.cfg requirements/$$name.in -o requirements/$$name.txt || exit 1; \
	done

clean:
	rm -rf .venv .venv-3006 build dist *.egg-info .*_cache .hypothesis

$(VENV)/installed: requirements/dev.txt setup.cfg
	sh tools/install.sh $(PYTHON) $(@D) $<

.venv-3006/installed: requirements/salt3006.txt setup.cfg
	sh tools/install.sh $(PYTHON) $(@D) $<
