# Each target sets up the virtual environment that it needs. Python 3.11 or later is all it takes.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SEAWEEDFS := .services/seaweedfs

.PHONY: demo test lint benchmark services
.PRECIOUS: $(VENV)/installed-%

demo: $(VENV)/installed-all
	$(BIN)/dimred run configs/digits_pca.yaml --set output.path=results/digits_pca.zarr --set output.if_exists=replace
	$(BIN)/dimred inspect results/digits_pca.zarr
	$(BIN)/dimred report results/digits_pca.zarr --output results/digits_pca.html

# Many tests start a process, which would otherwise compile the package each time.
# Tests fill the cores, where BLAS threads would spend their time waiting for each other.
test: $(VENV)/installed-test
	PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=logical --maxprocesses=4 --dist=worksteal $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/installed-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

# The S3 server for tests, from conda-forge. Without it, those tests are skipped.
services: $(SEAWEEDFS)/bin/weed

$(SEAWEEDFS)/bin/weed:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(SEAWEEDFS)" --channel conda-forge seaweedfs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
