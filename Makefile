PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .venv-lowest
PYTEST_ARGS ?= --numprocesses=2 --dist=loadfile --no-loadscope-reorder

# The tests run in two processes, whose idle threads would spin on each other's core.
quick test test-lowest: export OMP_NUM_THREADS = 1

# The tests of tensorfuzz-gguf need llama.cpp, which pip compiles. This leaves out what they do not.
export CMAKE_ARGS ?= -DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/.ci/llama.cmake

.PHONY: demo quick test test-lowest lint llama-wheel libraries

demo: $(VENV)/.installed
	$(BIN)/tensorfuzz demo

quick: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --quick $(PYTEST_ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest $(PYTEST_ARGS)

test-lowest: $(LOWEST)/.installed-lowest
	$(LOWEST)/bin/python -m pytest $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# Entry points are read at install time, so a change to pyproject.toml installs again.
$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

# pip uses one core, so llama.cpp is compiled while the large libraries are installed.
$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(MAKE) --jobs=2 llama-wheel libraries
	$(BIN)/python -m pip install --find-links $(VENV)/wheels --editable ".[all,dev]"
	touch $@ $(VENV)/.installed

llama-wheel:
	$(BIN)/python -m pip wheel --no-deps --wheel-dir $(VENV)/wheels llama-cpp-python

libraries:
	$(BIN)/python -m pip install --editable ".[all]" $(shell grep -oE 'torch==[0-9.]+' pyproject.toml)

# Each floor becomes a pin, so pip fails if one is no release or they do not fit together.
$(LOWEST)/.installed-lowest: pyproject.toml
	$(MAKE) VENV=$(LOWEST) $(LOWEST)/bin/python
	grep -oE '[[:alnum:]_.-]+>=[0-9.]+' $< | sed 's/>=/==/' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/python -m pip install --constraint $(LOWEST)/floors.txt --editable ".[all,test]"
	touch $@
