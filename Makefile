PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Two files at a time, with a thread each. In their own order the long system tests come first.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# A .venv is kept if its Python has pip, is new enough, and has the version of PYTHON where that is given.
PRINT_VERSION := -c 'import sys; assert sys.version_info >= (3, 11); print("%d.%d" % sys.version_info[:2])' 2>/dev/null
PRESENT := $(shell $(BIN)/python -c 'import pip' 2>/dev/null && $(BIN)/python $(PRINT_VERSION))
WANTED := $(if $(filter file,$(origin PYTHON)),$(PRESENT),$(shell $(PYTHON) $(PRINT_VERSION) || true))

.PHONY: venv install chromium demo base picture wheel test test-slow test-long test-cluster pins lint

install: $(INSTALLED) $(if $(shell command -v micromamba),.tools) chromium
	$(BIN)/panopose fetch-weights

demo: $(INSTALLED)
	$(BIN)/panopose demo --preset quick

# Rebuilds the model that the package ships. After a change to the renderer, remove runs/base first.
base: $(INSTALLED)
	$(BIN)/panopose train-base --out runs/base
	cp runs/base/base.safetensors panopose/inference/base.safetensors

# Draws the README's picture. After a change to the renderer or to `track`, remove runs/picture first.
picture: $(INSTALLED)
	$(BIN)/python picture/draw.py runs/picture docs/picture.jpg

# What `ray up` installs on the nodes.
wheel: $(INSTALLED)
	rm -rf dist/cluster
	$(BIN)/python -m build --wheel --no-isolation --outdir dist/cluster
	cp constraints.txt cluster/set_up_node.sh dist/cluster

test: $(INSTALLED)
	$(PYTEST) -m "not slow and not long and not cluster"

test-slow: $(INSTALLED)
	$(PYTEST) -m "slow and not long"

# The largest ResNets, every combination of switches, and an installation from git, which needs the network.
test-long: $(INSTALLED)
	$(BIN)/pytest -m long

# Needs root. The test hosts live in these namespaces, so they reach nothing outside and end with the tests.
test-cluster: $(INSTALLED) .tools
	unshare --net --pid --fork --mount-proc --kill-child \
		sh -c 'ip link set lo up && $(BIN)/pytest -m cluster tests/cluster; exit $$?'

# Renews the loss curves and poses that tests/pins compares with.
pins: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.pins.renew

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

venv:
	@$(PYTHON) $(PRINT_VERSION) >/dev/null && $(PYTHON) -c 'import ensurepip' 2>/dev/null || { \
		echo "$(PYTHON) is not Python 3.11 or later with its venv module. Name one: make install PYTHON=python3.11" >&2; \
		exit 1; }
	rm -rf .venv
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt $(if $(filter $(PRESENT),$(WANTED)),,venv)
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

# The browser that tests the report. Only root installs it, so that nobody is asked for a password.
chromium:
	@command -v chromium >/dev/null || command -v google-chrome >/dev/null || { \
		[ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && { apt-get update -qq; \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium; }; } || \
		echo "Chromium is not installed, so the tests of the report in a browser will be skipped."

# The servers that tests run against.
.tools:
	micromamba create -y -p ./.tools -c conda-forge seaweedfs openssh rsync
