PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, and each would otherwise compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint demo docs check-wheel check-git

# Three workers even on two cores: many tests wait on instruments and other processes.
test: lint
	$(BIN)/pytest -n 3 --dist loadscope

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/.core
	$(BIN)/tracecap demo

docs: .venv/.core
	$(BIN)/python -m scripts.command_reference > docs/commands.md

check-wheel: | $(BIN)/pip
	rm -rf dist
	$(BIN)/pip wheel -q --no-deps -w dist .
	PYTHON=$(PYTHON) scripts/check_install.sh dist/*.whl

check-git:
	PYTHON=$(PYTHON) scripts/check_install.sh "git+file://$(CURDIR)"

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
