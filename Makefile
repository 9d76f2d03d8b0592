# Every target sets up what it needs in .venv. Only test-vm needs root.
VENV := .venv
BIN := $(VENV)/bin
# The marks of a set-up that can run Flowerbed, and of one that also has the tools for tests.
RUNNABLE := $(VENV)/.runnable
READY := $(VENV)/.ready

.PHONY: demo install test lint bench test-arm test-vm dashboards schema

demo: $(RUNNABLE)
	$(BIN)/flowerbed demo $(if $(DATA),--data "$(DATA)")
	@echo "To use the flowerbed command in this terminal, first run: . $(BIN)/activate"

install: $(READY)

test: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd provisioning && PATH="$(abspath $(BIN)):$$PATH" ansible-lint --offline

bench: $(READY)
	$(BIN)/python -m benchmarks.step --shared
	$(BIN)/python -m benchmarks.simulators $(if $(DATA),"$(DATA)") $(if $(PFL_PYTHON),--pfl-python "$(PFL_PYTHON)")
	$(BIN)/python -m benchmarks.start_up $(if $(DATA),"$(DATA)")
	$(BIN)/python -m benchmarks.first_scan $(if $(DATA),"$(DATA)")
	$(BIN)/python -m benchmarks.memory $(if $(DATA),"$(DATA)")
	$(BIN)/python -m benchmarks.round_trip
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.joining
	$(BIN)/python -m benchmarks.card_writes
	$(BIN)/python -m benchmarks.long_run
	$(BIN)/python -m benchmarks.metrics_cost
	$(BIN)/python -m benchmarks.console
	$(BIN)/python -m benchmarks.twin

test-arm: $(READY)
	$(BIN)/python -m tests.arm.check

test-vm: $(READY)
	$(BIN)/python -m tests.vm $(ARGS)

dashboards: $(READY)
	$(BIN)/python -m flowerbed_server.monitoring.dashboards

schema: $(READY)
	$(BIN)/python -m flowerbed_server.schema

$(RUNNABLE): pyproject.toml
	@PYTHON="$(PYTHON)" sh scripts/make-venv.sh $(VENV)
	@touch $@

$(READY): pyproject.toml
	@PYTHON="$(PYTHON)" sh scripts/make-venv.sh $(VENV) dev
	@touch $(RUNNABLE) $@
