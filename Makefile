# Every target sets up what it needs. CONTRIBUTING.md describes them, and these variables.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
# Each corner is Python-Django-PostgreSQL.
CORNERS ?= 3.11-5.2-14 3.12-6.0-15 3.13-5.2-16 3.14-6.0-17 3.15-6.1-18
LOWEST_TESTS = tests/packages/test_wrappers.py tests/packages/test_connections.py tests/client/test_waiting.py \
	tests/remote/test_http.py tests/remote/test_openapi.py tests/remote/test_polling.py tests/remote/test_metrics.py \
	tests/tasks/test_contract.py tests/tasks/test_enqueue.py tests/tasks/test_running.py tests/tasks/test_typed.py \
	tests/schedules/test_timing.py tests/worker/test_stopping.py tests/tracing

export UV_PYTHON_DOWNLOADS = never
# uv installs no bytecode, so with this set every process that a test starts would compile Django again.
unexport PYTHONDONTWRITEBYTECODE

BIN = "$(VENV)/bin"
INSTALL = $(BIN)/uv pip install --quiet --python $(BIN)/python $(if $(DJANGO),"django==$(DJANGO).*")
FETCH = $(BIN)/python -m devtools.programs

.PHONY: help demo test lint pytest bench chaos upgrade matrix lowest lowest-run actionlint uv install-demo install-test $(CORNERS)
.NOTPARALLEL:

help:
	@echo "make demo     run the example site with a worker and live traffic (DURATION=10 stops by itself)"
	@echo "make test     lint, types and tests"
	@echo "make bench    benchmarks beside other queues"
	@echo "make chaos    kill workers and PostgreSQL under load, then check that no job was lost"
	@echo "make upgrade  upgrade a busy site from the last release, then check that nothing failed or was lost"
	@echo "make matrix   the tests on each supported Python, Django and PostgreSQL"
	@echo "make lowest   the tests that lean on our dependencies, with the lowest version that we allow of each"

demo: install-demo
	@exec $(BIN)/python -m devtools.demo $(if $(DURATION),--duration "$(DURATION)") $(if $(PORT),--port "$(PORT)")

test: lint pytest

lint: install-test
	@$(INSTALL) --group lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-logo

pytest: install-test
	$(BIN)/pytest -n $(JOBS) $(ARGS)

bench: install-test
	$(BIN)/python -m benchmarks $(ARGS)

chaos: install-test
	$(BIN)/python -m tests.chaos $(ARGS)

upgrade: install-test
	$(BIN)/python -m tests.upgrade $(ARGS)

matrix: $(CORNERS)

$(CORNERS): part = $(word $(1),$(subst -, ,$@))
$(CORNERS): install-demo
	@echo "Python $(call part,1), Django $(call part,2), PostgreSQL $(call part,3)"
	@bin=$$($(FETCH) python $(call part,1)) && $(MAKE) --no-print-directory pytest VENV=.venvs/$@ \
		PYTHON="$$bin/python" DJANGO=$(call part,2) PG_VERSION=$(call part,3) DATABASE_URL=

# Twice, since the MCP SDK needs a later pydantic than the HTTP API does.
lowest:
	@$(MAKE) --no-print-directory lowest-run VENV=.venvs/lowest EXTRAS="tasks http metrics sentry opentelemetry" TESTS="$(LOWEST_TESTS)"
	@$(MAKE) --no-print-directory lowest-run VENV=.venvs/lowest EXTRAS=mcp TESTS=tests/remote/test_mcp.py

lowest-run: uv
	@$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct $(EXTRAS:%=--extra %) \
		pyproject.toml > "$(VENV)/lowest.txt"
	@$(INSTALL) --editable . --requirement "$(VENV)/lowest.txt" --group test
	$(BIN)/pytest -n $(JOBS) -m "not slow" $(TESTS) $(ARGS)

actionlint: install-demo
	bin=$$($(FETCH) actionlint 1.7) && "$$bin/actionlint"

install-demo: uv
	@$(INSTALL) --editable ".[tasks,http]" --group demo

install-test: uv
	@$(INSTALL) --editable ".[tasks,http,mcp,metrics,sentry,opentelemetry]" --group test

uv:
	@test -x $(BIN)/uv || { \
		"$(PYTHON)" -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Set PYTHON to Python 3.11 or later.")' && \
		echo "Setting up $(VENV)" && "$(PYTHON)" -m venv "$(VENV)" && \
		$(BIN)/python -m pip install --quiet --disable-pip-version-check "uv>=0.9,<1"; }
