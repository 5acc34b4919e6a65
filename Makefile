# The Pythons for which every pinned package has a wheel, newest first.
SUPPORTED := 3.14 3.13 3.12 3.11
# The first of them on the path; override with `make PYTHON=...`.
PYTHON ?= $(shell for python in python3 $(addprefix python,$(SUPPORTED)); do \
	$$python -V 2>/dev/null | grep -qF $(SUPPORTED:%=-e 'Python %.') && echo $$python && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: run test smoke lint format constraints

run: $(VENV)/.installed  ## Serve with the demo model; pass options as ARGS="--port 8001"
	$(BIN)/labelset serve --demo $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

smoke: $(VENV)/.installed  ## A few tests of the service, which need no development tools
	@$(INSTALL) --constraint constraints.txt hypothesis psutil pytest
	$(BIN)/pytest tests/service/test_smoke.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

constraints: $(VENV)/.installed-dev  ## Pin what is installed now
	{ echo "# The versions that are tested. Rewritten by \`make constraints\`."; \
	  $(BIN)/python -m pip list --format=freeze --exclude labelset --exclude pip --exclude setuptools \
	    | sed 's/+cpu$$//'; \
	} > constraints.txt

$(BIN)/python:
	@test -n "$(PYTHON)" || { echo "labelset needs one of these Pythons on the path: $(SUPPORTED)." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing labelset into $(VENV) ..."
	@$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing labelset and its development tools into $(VENV) ..."
	@$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	@touch $@ $(VENV)/.installed
