# Each target sets up the virtual environment that it needs. Python 3.11 or later is all it takes.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SEAWEEDFS := .services/seaweedfs
AZURITE := .services/azurite
LOWEST ?= .venv-lowest
UV := VIRTUAL_ENV="$(abspath $(LOWEST))" $(LOWEST)/bin/uv pip

.PHONY: demo test lint lowest benchmark services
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

# Every example, format and kind of storage, on the lowest versions that pyproject.toml allows.
lowest: $(LOWEST)/installed
	PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(LOWEST)/bin/python -m pytest tests/test_configs.py \
		tests/sources/test_elsewhere.py tests/sources/test_parquet.py tests/sources/test_web.py \
		tests/sources/test_grids.py tests/store/test_credentials.py $(ARGS)

# pip cannot choose the lowest versions, and uv can. The test tools may not raise any of them.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(UV) install --quiet --resolution lowest-direct --editable ".[hdf5,netcdf,cloud,cluster]"
	$(UV) freeze --quiet --exclude-editable > $(LOWEST)/versions.txt
	$(UV) install --quiet --constraint $(LOWEST)/versions.txt anndata hypothesis pytest pytest-timeout
	touch $@

benchmark: $(VENV)/installed-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

# The S3 and Azure servers for tests, from conda-forge and npm. Without them, those tests are skipped.
services: $(SEAWEEDFS)/bin/weed $(AZURITE)/node_modules/.bin/azurite-blob

$(AZURITE)/node_modules/.bin/azurite-blob:
	mkdir -p $(AZURITE)
	npm install --silent --no-package-lock --no-audit --no-fund --prefix $(AZURITE) azurite@3

$(SEAWEEDFS)/bin/weed:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(SEAWEEDFS)" --channel conda-forge seaweedfs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
