PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
LOADERS := _modules _output _pillar _proxy _runners _states
# More workers than two cores have, because many tests wait for daemons.
PYTEST := $(BIN)/pytest --dist loadgroup --no-loadscope-reorder
# This cluster takes two cores by itself. Beside other tests, its upgrade misses its deadlines.
FOUR_NODES := tests/system/k8s_bringup/test_three_controllers.py
# The tests start hundreds of Python processes, which would each compile the same files.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint test test-system test-long bench reference lock clean

install: $(VENV)/compiled

# Compiling everything first would take longer than what the demo compiles as it imports.
demo: $(VENV)/installed
	$(BIN)/estate-lab demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy _utils/saltext_estate lab/estate_lab benchmarks tools $(LOADERS)
	$(BIN)/lint-imports --no-logo
	find states -name '*.sls' -exec $(BIN)/salt-lint {} +

test: lint
	$(BIN)/salt --version
	$(PYTEST) -n 5 -m 'not system and not long'

test-system: install
	$(PYTEST) -n 3 -m 'system and not long'

test-long: install
	$(PYTEST) -n 3 -m long --ignore $(FOUR_NODES)
	$(BIN)/pytest $(FOUR_NODES)

bench: install
	$(BIN)/python -m benchmarks $(ONLY)

reference: install
	$(BIN)/python -m tools.reference
	$(BIN)/python -m tools.surface

# Needs uv. Keeps the pinned versions where it can; add UPGRADE=--upgrade to move them.
lock:
	for name in dev salt3006 salt3007; do \
	  uv pip compile --quiet --universal --python-version 3.10 --no-header --no-annotate $(UPGRADE) \
	    --extra lab setup.cfg requirements/$$name.in -o requirements/$$name.txt || exit 1; \
	done

clean:
	rm -rf .venv build dist *.egg-info .*_cache .hypothesis

$(VENV)/installed: requirements/dev.txt setup.cfg
	@sh tools/install.sh $(PYTHON) $(@D) $<

# Under PYTHONDONTWRITEBYTECODE, or on a test host, each Salt job would otherwise compile anew.
# Some packages ship files that are not meant to compile.
$(VENV)/compiled: $(VENV)/installed
	@$(BIN)/python -W ignore -m compileall -qq -j 0 $(VENV)/lib _utils lab || true
	@touch $@
