PYTHON ?= python3
BIN := .venv/bin
# The CUDA extra that suits the driver, if nvidia-smi finds one.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA (UMD )?Version: *([0-9]+).*/\2/p')
GPU := $(if $(filter 12,$(CUDA)),cuda12,$(if $(filter-out 9 10 11,$(CUDA)),cuda13))

.PHONY: demo test stress benchmark check-install

SOLVE := $(BIN)/einweave solve independent-set src/einweave/data/regular3_200.edges

demo: .venv/installed-demo
	$(if $(GPU),$(SOLVE) --device gpu ||) $(SOLVE) --device cpu

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto

# The tests run a small share of these seeds. For more options: python -m tests.stress --help
stress: .venv/installed-test
	$(BIN)/python -m tests.stress readers --count 100000
	$(BIN)/python -m tests.stress contractions --count 20000
	$(BIN)/python -m tests.stress wide --count 5000
	$(if $(GPU),$(BIN)/python -m tests.stress contractions --count 5000 --device gpu)

benchmark: .venv/installed-bench
	$(BIN)/python -m benchmarks

# For example: make check-install PYTHON="python3.11 python3.12 python3.13"
check-install:
	$(foreach python,$(PYTHON),$(python) tests/check_install.py &&) true

$(BIN)/pip:
	$(PYTHON) -m venv .venv

comma := ,
space := $() $()
extras = $(subst $(space),$(comma),$(strip $(GPU) $(filter-out demo,$*)))

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(extras),[$(extras)])"
	touch $@
