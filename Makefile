PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Extra requirements, to test on other versions: PINS="jupyterhub==5.5.*"
PINS ?=
# Most of the installed modules are never imported, and compiling them all is most of the wait.
INSTALL ?= $(BIN)/pip install --quiet --no-compile
ARGS ?=
# Test files that run at once, each worker with a control plane of its own. 0 runs them in pytest itself.
WORKERS ?= 4
# Container images often set this variable, and then every worker would compile all that it imports.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n $(WORKERS)
# Jupyter reads a copy of these, so a change to any of them installs it again.
FRONTEND := $(shell find client/jupyterlab_gpuspawner/frontend -type f)

.PHONY: demo test scenarios lint docs e2e bench images clean

demo: $(VENV)/.has-demo
	@exec $(BIN)/gpuspawner demo $(ARGS)

test: $(VENV)/.has-test
	$(PYTEST) $(ARGS)

scenarios: $(VENV)/.has-test $(VENV)/.has-corpus
	$(PYTEST) -o testpaths=tests/scenarios $(ARGS)

lint: $(VENV)/.has-lint docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The theme warns of MkDocs 2, which pyproject.toml rules out.
docs: $(VENV)/.has-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

e2e: $(VENV)/.has-test
	$(BIN)/python -m tests.e2e $(ARGS)

bench: $(VENV)/.has-test
	$(BIN)/python -m benchmarks $(ARGS)

images:
	@$(PYTHON) images/build.py $(ARGS)

clean:
	rm -rf $(VENV) dist build site

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuspawner needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml $(FRONTEND) | $(BIN)/pip
	@echo "Installing gpuspawner into $(VENV); the first time takes a minute or two."
	$(INSTALL) --editable '.[demo,$*]' $(foreach pin,$(PINS),'$(pin)')
	@touch $@
