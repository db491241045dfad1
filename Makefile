VENV ?= .venv
BIN := $(VENV)/bin
DEMO ?= runs/demo
DATA ?= downloads

# The version in .python-version if it is installed, and otherwise any later python3.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell for candidate in python$(PYTHON_VERSION) "$$(uv python find $(PYTHON_VERSION) 2>/dev/null)" python3; do \
	"$$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null && echo "$$candidate" && break; done)
PYTHON_ADVICE := Install it with `uv python install $(PYTHON_VERSION)` or from python.org, or pass PYTHON=/path/to/python$(PYTHON_VERSION).

# The last transformers 4, installed beside the environment's own: exports are tested under both.
TRANSFORMERS_4 := transformers==4.57.6 huggingface-hub==0.36.2 tokenizers==0.22.2
PIP_INSTALL := $(BIN)/pip install --quiet --no-compile
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install demo test test-release lint lock benchmark

install: $(VENV)/.tests

demo: $(VENV)/.package
	$(BIN)/radt5 train demo --out $(DEMO)
	$(BIN)/radt5 export $(DEMO) --out $(DEMO)-export
	$(BIN)/radt5 report $(DEMO) --out $(DEMO)-report.html --overwrite

# `make test MARKERS="not release"` adds the slow tests to the same parallel run.
MARKERS ?= not slow and not release
test: install
	$(PYTEST) -m "$(MARKERS)"

# The published models run alone, since they need about 14 GB.
test-release: install $(VENV)/.cuda
	$(PYTEST) -m release --ignore tests/models
	$(BIN)/pytest -m release tests/models

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	MYPYPATH=$(VENV)/packages $(BIN)/mypy

lock:
	uv pip compile --quiet --upgrade --universal --no-header --no-annotate --python-version $(PYTHON_VERSION) \
		--extra test pyproject.toml --output-file requirements.lock

benchmark: install
	$(PIP_INSTALL) --constraint requirements.lock --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks.speed $(DATA)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo 'Python $(PYTHON_VERSION) was not found. $(PYTHON_ADVICE)' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml setup.py requirements.lock | $(BIN)/pip
	$(PIP_INSTALL) --constraint requirements.lock --editable .
	touch $@

$(VENV)/.tests: pyproject.toml setup.py requirements.lock | $(BIN)/pip
	@$(BIN)/python --version | grep -qF 'Python $(PYTHON_VERSION).' || { \
		echo 'The tests need Python $(PYTHON_VERSION), for tensorflow-datasets. $(PYTHON_ADVICE) Then delete $(VENV).' >&2; exit 1; }
	$(PIP_INSTALL) --no-deps --requirement requirements.lock --editable .
	$(PIP_INSTALL) --no-deps --upgrade --target $(VENV)/transformers4 $(TRANSFORMERS_4)
	mkdir -p $(VENV)/packages
	ln -sfn $(CURDIR)/data_prep $(VENV)/packages/radt5_prep  # mypy cannot follow setup.py's package_dir.
	touch $(VENV)/.package $@

# JAX's CUDA plugin, for compiling without a GPU. It is kept apart, since PyTorch pins other NVIDIA libraries.
$(VENV)/.cuda: pyproject.toml requirements.lock | $(BIN)/pip
	$(PIP_INSTALL) --upgrade --target $(VENV)/cuda jax-triton "jax[cuda13]==$$(sed -n 's/^jax==//p' requirements.lock)"
	touch $@
