PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint types bench

demo: $(READY)
	$(BIN)/python -m fol.examples.vrd train --model ltn --out runs/demo $(if $(DATA),--data "$(DATA)")

test: $(READY)
	$(BIN)/python -m pytest -q -n 2

lint: $(READY) types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow package_dir, so it reads the installed layout, made of links.
types: $(READY)
	rm -rf build/typed && mkdir -p build/typed/fol
	ln -s $(abspath $(wildcard fol/*.py) fol/syntax fol/testing fol/training grammar compiler runtime examples) build/typed/fol/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p fol

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

$(READY): requirements.txt setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation -e .
	touch $@
