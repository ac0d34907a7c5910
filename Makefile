PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

# Bytecode is compiled once here, or every stage would pay for it while importing torch.
INSTALL := "$(BIN)/uv" pip install --quiet --compile-bytecode --python .venv -c constraints.txt

.PHONY: run test bench

run: .venv/.run
	@test -s .dvc/tmp/rwlock || rm -f .dvc/tmp/rwlock  # left empty by a kill, it blocks DVC
	"$(BIN)/dvc" repro

test: .venv/.test
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/pytest" -q -n 2

bench: .venv/.test
	"$(BIN)/python" -m benchmarks

# uv finds the Python of .python-version, or downloads it. Any Python will do for getting uv.
.venv/bin/uv: .python-version
	$(PYTHON) -m venv --clear .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv
	.venv-uv/bin/uv venv --quiet --clear --seed .venv
	.venv-uv/bin/uv pip install --quiet --python .venv uv
	rm -r .venv-uv
	touch $@

.venv/.run: pyproject.toml constraints.txt .venv/bin/uv
	$(INSTALL) -e .
	touch $@

.venv/.test: .venv/.run
	$(INSTALL) -e ".[test]"
	touch $@
