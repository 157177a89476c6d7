PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin
READY := .venv/ready
INSTALLED := build/installed

.PHONY: demo test test-slow test-installed lint types bench

demo: $(READY)
	$(BIN)/python -m fol.examples.vrd train --model ltn --out runs/demo $(if $(DATA),--data "$(DATA)")

test: $(READY)
	$(BIN)/python -m pytest -q -n $(WORKERS) --dist worksteal -m "not slow"

test-slow: $(READY)
	$(BIN)/python -m pytest -q -n $(WORKERS) --dist worksteal -m slow

# What a user gets: `pip install .` with the newest torch. The tests run from a copy, out of the checkout's reach.
# setuptools would pack whatever an earlier build left in build/lib.
test-installed: export PYTHONPATH :=
test-installed:
	rm -rf $(INSTALLED) build/lib
	$(PYTHON) -m venv $(INSTALLED)/venv
	$(INSTALLED)/venv/bin/python -m pip install --quiet .
	$(INSTALLED)/venv/bin/python -m pip install --quiet $$(grep -E '^(hypothesis|mpmath|pytest|pytest-xdist)==' requirements.txt)
	cp -R tests pyproject.toml $(INSTALLED)
	cd $(INSTALLED) && venv/bin/python -c "import fol, sys, torch; print(fol.__file__, 'on torch', torch.__version__); \
		sys.exit(not fol.__file__.startswith(sys.prefix))"
	cd $(INSTALLED) && venv/bin/python -m pytest -q -n $(WORKERS) --dist worksteal tests/compiler tests/properties \
		--ignore tests/properties/test_planted.py
	rm -rf $(INSTALLED)

lint: $(READY) types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow package_dir, so it reads the installed layout, made of links.
types: $(READY)
	rm -rf build/typed && mkdir -p build/typed/fol
	ln -s $(abspath $(wildcard fol/*.py) fol/syntax fol/rule_files fol/testing fol/training grammar compiler runtime examples) build/typed/fol/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p fol

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

$(READY): requirements.txt setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation -e .
	touch $@
