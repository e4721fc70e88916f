# Each target installs what it needs into $(VENV). ARGS goes to the target's main command.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NPM_INSTALL := npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts
export ORT_DISABLE_TELEMETRY ?= 1

.PHONY: help demo test test-install wheels lint format conformance sanitize bench bench-overheads bench-c bench-web bench-applications bench-llm bench-gpu clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-18s%s\n", $$1, $$2 }' Makefile

demo: $(VENV)/has-demo ## Compile a sentence encoder, and rank sentences with it
	@$(BIN)/python examples/demo.py $(ARGS)

test: $(VENV)/has-test ## Run the tests
	$(BIN)/python -m pytest -q -rfEs -n auto --maxprocesses 8 --dist worksteal $(ARGS)

test-install: $(VENV)/has-test ## Install with the lowest and the newest dependencies, and use each without a C compiler
	$(BIN)/python scripts/check_install.py

wheels: $(VENV)/has-wheels ## Build the wheels for every platform, into dist/
	$(BIN)/python scripts/build_wheels.py $(ARGS)

lint: $(VENV)/has-lint node_modules ## Check format, style, types and imports
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/lint_c.py
	node_modules/.bin/biome ci --error-on-warnings
	node_modules/.bin/tsc

format: $(VENV)/has-lint node_modules ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/python scripts/lint_c.py --fix
	node_modules/.bin/biome check --write

conformance: $(VENV)/has-test ## Run the conformance suites, with the corpora in $TENSMITH_CORPORA
	$(BIN)/python -m conformance $(ARGS)

sanitize: $(VENV)/has-test ## Run the C core and exported libraries under the sanitizers
	$(BIN)/python tests/hal/sanitizers/run.py
	$(BIN)/python -m conformance.exported --sanitize --every 100

bench: $(VENV)/has-bench ## Time Tensmith beside ONNX Runtime, OpenVINO and IREE
	$(BIN)/python -m benchmarks $(ARGS)

bench-overheads: $(VENV)/has-bench ## Time a call of a tiny model, a load and an import
	$(BIN)/python -m benchmarks.overheads $(ARGS)

bench-applications: $(VENV)/has-test ## Time packages from PyPI under tensmith.ort, beside ONNX Runtime
	$(BIN)/python -m benchmarks.applications $(ARGS)

bench-c: $(VENV)/has-bench ## Time exported C programs, beside the same models in Python
	$(BIN)/python -m benchmarks.exported $(ARGS)

bench-web: $(VENV)/has-bench ## Time exports for the web, beside onnxruntime-web
	$(NPM_INSTALL) --prefix build/web onnxruntime-web@1.31.1
	$(BIN)/python -m benchmarks.web $(ARGS)

bench-gpu: $(VENV)/has-bench ## Time Tensmith on a GPU, beside PyTorch
	$(BIN)/python -m benchmarks.gpu $(ARGS)

bench-llm: $(VENV)/has-bench ## Time text generation beside ONNX Runtime and llama.cpp
	$(BIN)/python -m benchmarks.llm speed $(ARGS)

clean: ## Remove .venv, node_modules, and the models and results under build/
	rm -rf .venv node_modules build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@$(BIN)/python -m compileall -q src
	@touch $@

node_modules: package.json
	$(NPM_INSTALL)
	@touch $@
