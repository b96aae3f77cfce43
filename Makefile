PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COMPILED := $(shell find tabletdb -name '*.pyx' -o -name '*.pxd')

# Every process that a test starts would otherwise compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve test test-slow lint bench proto setup

serve: $(VENV)/.installed
	@exec $(BIN)/tabletdb serve $(ARGS)

test: setup
	$(BIN)/pytest -m "not slow" -n 2 $(ARGS)

test-slow: setup
	$(BIN)/pytest -m slow -n 2 --dist loadgroup $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

# Generated code refuses a protobuf older than its protoc, so this one is no newer than the floor in pyproject.toml.
# It has an environment of its own, since it would hold back the protobuf of the tests.
proto: setup
	$(BIN)/uv tool run --python $(BIN)/python --from grpcio-tools==1.81.2 python -m grpc_tools.protoc \
		-I. --python_out=. --pyi_out=. tabletdb/protocol/tabletdb.proto

setup: $(VENV)/.installed $(VENV)/.installed-dev

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py $(COMPILED) | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[pandas]'
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@
