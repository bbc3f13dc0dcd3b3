PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Holds micromamba and Python 3.11 on a machine that lacks them.
TOOLS := $(abspath .tools)
MICROMAMBA := $(or $(shell command -v micromamba),$(TOOLS)/micromamba/bin/micromamba)
# Three workers keep two cores busy while a test waits for a download or a timeout.
PARALLEL_PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

export PATH := $(PATH):$(TOOLS)/micromamba/bin
# Without cached bytecode, each of the tests' hundreds of processes would recompile its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: fly up gazebo fly-gazebo test test-quick lint caches system-packages python-packages

fly: $(VENV)/.plain
	$(BIN)/sightflock fly $(ARGS)

up: $(VENV)/.ros
	$(BIN)/sightflock up $(ARGS)

gazebo: $(VENV)/.ros | $(MICROMAMBA)
	$(BIN)/python -m sightflock.gazebo.install

fly-gazebo: gazebo
	$(BIN)/sightflock up --sim gazebo --place hall $(ARGS)

test: $(VENV)/.dev
	$(MAKE) --jobs 2 lint gazebo caches
	$(PARALLEL_PYTEST) -m "not exclusive" --durations=25 $(ARGS)
	$(BIN)/pytest -m exclusive $$(grep -rlF --include='*.py' mark.exclusive test) $(ARGS)

test-quick: $(VENV)/.dev
	$(PARALLEL_PYTEST) -m "not (slow or ros or gazebo or exclusive)" $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint docker/*.Dockerfile

# Builds px4_msgs and compiles the renderer once, instead of in each test worker.
caches: $(VENV)/.dev
	$(BIN)/python -c 'from sightflock.ros.px4.message_build import *; provide_px4_msgs()'
	directory=$$(mktemp -d) && trap 'rm -rf "$$directory"' EXIT && \
	$(BIN)/sightflock fly --drones 2 --duration 0.2 --no-report --out "$$directory" >/dev/null

system-packages:
	scripts/install_system_packages.sh

# The tests export policies with this torch release.
python-packages: $(VENV)/.python311
	$(BIN)/pip install --quiet --no-compile torch==2.13.0 --editable ".[bench,cluster,dev,ros,train]"

$(TOOLS)/micromamba/bin/micromamba:
	$(PYTHON) -m venv $(TOOLS)/bootstrap
	$(TOOLS)/bootstrap/bin/pip install --quiet py-rattler
	$(TOOLS)/bootstrap/bin/python scripts/install_micromamba.py $(TOOLS)/micromamba

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The ROS 2 wheels exist for Python 3.11 only, so an environment of another version is replaced.
$(VENV)/.python311: | $(MICROMAMBA)
	python=$$(command -v $(BIN)/python || echo $(PYTHON)); \
	if $$python --version | grep -qF ' 3.11.'; then \
		test -e $(BIN)/pip || $(PYTHON) -m venv $(VENV); \
	else \
		$(MICROMAMBA) create --yes --quiet --prefix $(TOOLS)/python --channel conda-forge python=3.11 && \
		$(TOOLS)/python/bin/python -m venv --clear $(VENV); \
	fi
	touch $@

$(VENV)/.plain: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.ros: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[ros]"
	touch $@

# apt and pip run in parallel, unless pip depends on apt's python3-venv.
$(VENV)/.dev: pyproject.toml scripts/install_system_packages.sh
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(MAKE) system-packages
	$(MAKE) --jobs 2 system-packages python-packages
	command -v chromium >/dev/null || $(BIN)/playwright install --with-deps chromium
	touch $@ $(VENV)/.ros
