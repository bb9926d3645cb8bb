# Every target builds what it needs in .venv, with the hot modules compiled.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
SOURCE := $(shell find src/pgweir -type f -not -path '*/__pycache__/*')
WITH_SERVERS := PATH="$(CURDIR)/$(BIN):$$(scripts/reference-stack):$$PATH"
PYTEST := $(WITH_SERVERS) $(BIN)/pytest --quiet
# These also run on the source as it is, which is what a machine with no C compiler gets.
UNCOMPILED := tests/core tests/sim/test_mechanisms.py

.PHONY: demo test lint bench accuracy clients ramp clean

demo: .venv/.pgweir
	$(BIN)/pgweir check src/pgweir/examples/fare-service.toml || test $$? = 1
	$(BIN)/pgweir simulate src/pgweir/examples/fare-service.toml || test $$? = 1

test: .venv/.pgweir .venv/.tools
	$(PYTEST) --numprocesses auto --dist worksteal -m "not realtime"
	$(PYTEST) -m realtime
	PYTHONPATH=src $(PYTEST) --numprocesses auto -m "not realtime" $(UNCOMPILED)

lint: .venv/.pgweir .venv/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports

bench: .venv/.pgweir .venv/.tools
	$(WITH_SERVERS):"$$(scripts/reference-stack odyssey)" $(BIN)/python -m benchmarks

accuracy: .venv/.pgweir .venv/.tools
	$(WITH_SERVERS) $(BIN)/python -m benchmarks.accuracy

# The HikariCP and pgxpool policies against the real libraries. It needs Debian and a JDK.
clients: .venv/.pgweir .venv/.tools
	$(PYTEST) tests/conformance/clients/check_pools.py

ramp: .venv/.pgweir .venv/.tools
	$(WITH_SERVERS) $(BIN)/python examples/fare-service/ramp.py

clean:
	rm -rf .venv build dist

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.pgweir: $(SOURCE) pyproject.toml setup.py constraints.txt | $(BIN)/pip
	@echo "Building pgweir; this takes a minute or two."
	@rm -rf build/lib*
	$(INSTALL) .
	@touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --group dev
	@touch $@
