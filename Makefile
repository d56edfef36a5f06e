PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
# Many tests only wait, for a client or a server, so more of them run at once than there are cores.
TEST_JOBS ?= 5
# Tests start hundreds of commands, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo docs test test-slow test-installs lint clean

install: $(VENV)/installed

demo: install
	$(BIN)/musterd demo

# Writes the references for commands and settings from the code.
docs: install
	$(BIN)/python docs/generate.py

test: install
	$(BIN)/pytest -n $(TEST_JOBS) --dist loadfile --no-loadscope-reorder

# The tests that are too heavy for every run.
test-slow: install
	$(BIN)/pytest -v -rs -m slow

# Slow: installs from a wheel, an sdist and a git URL, and runs the demo from each.
test-installs: install
	MUSTERD_TEST_INSTALLS=1 $(BIN)/pytest -v -rs tests/end_to_end/test_installs.py

lint: $(VENV)/linters
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/cython-lint ext
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

clean:
	rm -rf $(VENV) build dist ext/musterd_ext/*.so sched/*.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("musterd needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml setup.py $(wildcard $(addprefix ext/musterd_ext/*.,pyx pxd pxi h)) | $(BIN)/pip
	@echo "Installing musterd in $(VENV) and compiling its extensions. This takes a minute or two."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test]'
	@touch $@

$(VENV)/linters: pyproject.toml | $(VENV)/installed
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["lint"], sep="\n")' > $@.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement $@.txt
	@touch $@
