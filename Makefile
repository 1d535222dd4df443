PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
LOWEST ?= build/lowest
LIBRARIES ?= build/libraries
TEST_TOOLS := build jsonschema pip playwright pytest pytest-xdist setuptools
PYTEST_FLAGS ?= -n auto

export ORT_DISABLE_TELEMETRY := 1
# Or else each process that a test starts would compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-arm test-libraries test-isas test-ops test-fuzzer test-prover sweep test-lowest lint lock

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/pytest -q $(PYTEST_FLAGS) -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest -q $(PYTEST_FLAGS) -m slow

# The tests again, on the oldest release of each dependency that pyproject.toml allows.
test-lowest:
	uv venv --quiet --clear --python 3.11 $(LOWEST)
	uv pip install --quiet --python $(LOWEST) --resolution lowest-direct -e .
	uv pip install --quiet --python $(LOWEST) $(TEST_TOOLS)
	$(LOWEST)/bin/pytest -q $(PYTEST_FLAGS)

# Real code under qemu, and then random contractions between guard pages, with plain instructions.
test-arm: $(READY)
	$(BIN)/pytest -q $(PYTEST_FLAGS) tests/backend/test_arm.py
	TEST_ISAS="aarch64 aarch64-dotprod aarch64-i8mm" TEST_EVERY_ISA=1 \
	    $(BIN)/pytest -q $(PYTEST_FLAGS) -m spread tests/backend/contraction/test_exactness.py

# Session inside fastembed, piper-tts and silero-vad. It downloads them, PyTorch, and two models.
test-libraries:
	$(PYTHON) -m venv $(LIBRARIES)
	$(LIBRARIES)/bin/pip install --quiet -e . pytest fastembed piper-tts silero-vad
	$(LIBRARIES)/bin/python -c "import fastembed, piper, silero_vad"
	$(LIBRARIES)/bin/pytest -q tests/integration

test-isas: $(READY)
	TEST_EVERY_ISA=1 $(BIN)/pytest -q -n auto -m spread

# Many more drawn nodes of every op. REWRITE_TEST_SEED draws others.
test-ops: $(READY)
	REWRITE_TEST_NODES=60 $(BIN)/pytest -q $(PYTEST_FLAGS) tests/engine/ops

# The fuzzer on all the right and wrong samples, on ten seeds; its mends; and mutants.
test-fuzzer: $(READY)
	$(BIN)/python -m benchmarks.fuzzing --seeds 10 --mend
	$(BIN)/python -m benchmarks.mutation

# Every built-in rule's verdict, which must be the catalogue's; and mutants, which must not be proved.
test-prover: $(READY)
	$(BIN)/python -m tools.catalogue --all
	git diff --exit-code tests/rules/proofs.json
	$(BIN)/python -m benchmarks.proof_mutation

# New and changed built-in rules on 20 seeds. SWEEP=--all takes every rule, for some hours.
sweep: $(READY)
	$(BIN)/python -m tools.sweep $(SWEEP)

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
