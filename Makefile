PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-isas lint lock

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/pytest -q -n auto

test-isas: $(READY)
	TEST_EVERY_ISA=1 $(BIN)/pytest -q -n auto -m spread

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The lock lists every package, and --no-deps keeps OpenVINO's telemetry package out.
$(READY): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation -e .
	touch $@

lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
	    --no-emit-package openvino-telemetry --group dev pyproject.toml -o requirements.lock
