PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
# Pins of the test dependencies, for a torch that their newest releases refuse.
PINS ?=
# With another torch than the pinned one, set this to `test`.
EXTRAS ?= test,test-libraries
CONDA_TOOL ?= micromamba
# llama-cpp-python compiles as it installs, and the tests need only its core library.
export CMAKE_ARGS ?= -DLLAVA_BUILD=OFF -DLLAMA_BUILD_COMMON=OFF
BIN := $(VENV)/bin

.PHONY: demo test pytest lint

demo: $(VENV)/.installed
	$(BIN)/nsreport demo

example-%: $(VENV)/.installed-for-tests
	$(BIN)/nsreport build --config examples/$*/nsreport.toml

test: lint pytest

# Tests start hundreds of processes, and each would compile the package again where bytecode is not written.
pytest: $(VENV)/.installed-for-tests .tools/.installed
	$(BIN)/python -m compileall -q nsreport
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# torch goes first, so that no other package chooses its version.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-for-tests: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]" "$(TORCH)" $(PINS)
	touch $@

# Without these programs the Action's tests are skipped, and say why.
.tools/.installed:
	-$(CONDA_TOOL) create --quiet --yes --prefix $(abspath .tools) --override-channels --channel conda-forge \
		act=0.2.87 actionlint=1.7.12 shellcheck && touch $@
