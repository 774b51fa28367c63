# Every target sets up what it needs in .venv, with the versions in constraints.txt.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Under PYTHONDONTWRITEBYTECODE, every subprocess of the tests would otherwise compile what it imports.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0

.PHONY: demo test pytest lint docs benchmark

demo: .venv/.base
	$(BIN)/eegfold demo

test: lint pytest

pytest: .venv/.development
	$(COMPILE) src
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --dist loadfile --no-loadscope-reorder

lint: .venv/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check --quiet
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports

docs: .venv/.development
	$(BIN)/python docs/generate_reference.py

benchmark: .venv/.development
	$(BIN)/python benchmarks/speed.py

$(BIN)/python:
	@command -v $(PYTHON) >/dev/null || { echo "eegfold needs $(PYTHON). Install it, or name it: make PYTHON=/path/to/it"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

# pip compiles on one core, and includes the packages' own tests. Like pip, ignore files that do not compile.
.venv/.development: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile --editable '.[all,dev]'
	$(COMPILE) -x '/tests?/' .venv/lib || true
	touch $@ .venv/.base
