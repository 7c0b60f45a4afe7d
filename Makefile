# Each target does its own set-up, and needs only Python 3.11 or later.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --quiet --python $(PYTHON)
MINUTES ?= 10

.PHONY: demo test lint docs bench chaos hunt local-model diagrams

demo: $(UV)
	@# Graphviz's wheels do not exist for every platform. Without them the demo draws in Mermaid.
	@$(RUN) --no-dev --extra svg true 2>/dev/null || true
	@$(RUN) --no-dev interlock demo

test: $(UV)
	$(RUN) --all-extras pytest -q -rs -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(UV)
	$(RUN) --all-extras ruff check .
	$(RUN) --all-extras ruff format --check .
	$(RUN) --all-extras mypy --strict
	$(RUN) --all-extras lint-imports

docs: $(UV)
	$(RUN) --all-extras python docs/site/build.py

bench: $(UV)
	$(RUN) --all-extras --group peers python benchmarks/speed.py $(ARGS)

chaos: $(UV)
	$(RUN) --all-extras python benchmarks/chaos.py $(ARGS)

# Plays random histories for MINUTES, from SEED or else a fresh seed. ARGS=--help lists the promises that it checks.
hunt: $(UV)
	PYTHONPATH=tests $(RUN) --all-extras python -m stateful --minutes $(MINUTES) $(if $(SEED),--seed $(SEED)) $(ARGS)

local-model: $(UV)
	$(RUN) --all-extras python tests/local_model/run.py $(ARGS)

diagrams: $(UV)
	$(RUN) --all-extras python diagrams/regenerate.py

$(UV):
	@echo "Setting up, once, in .tools and .venv"
	@$(PYTHON) -m venv .tools
	@.tools/bin/python -m pip install --quiet --disable-pip-version-check uv
